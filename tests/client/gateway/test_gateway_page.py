"""The captions page in headless Chromium, whose microphone plays a file, before a real gateway and server."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect
from relay import Relay

from nemotron_client import Client, Transcript
from nemotron_client.subtitles.formats import to_srt, to_vtt
from nemotron_perf.bench.gateway import running_gateway
from nemotron_server.launcher import Server
from support.client_cases import samples_of
from support.deploy_tools import free_port, metrics, wait_for
from support.gateway_cases import CLIP, SPEECH, chromium_hearing, streamed_segments, two_checkpoint_repository, wav
from support.gateway_fixtures import KEY

expect.set_options(timeout=60_000)

# The page's microphones, so that a test can see whether one is on.
WATCH_MICROPHONES = """
window.tracks = [];
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => {
    const media = await open(wanted);
    tracks.push(...media.getTracks());
    return media;
};
"""


@pytest.fixture(scope="module")
def browser():
    with chromium_hearing(CLIP) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Its `calls` are the messages that it has sent on each WebSocket."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.add_init_script(WATCH_MICROPHONES)
    page.clock.install()  # it runs as usual, but a test can skip the page's own waits
    page.on("pageerror", lambda error: errors.append(error))
    page.calls = []

    def watch(socket):
        page.calls.append(sent := [])
        socket.on("framesent", lambda frame: sent.append(frame))

    page.on("websocket", watch)
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def two_checkpoints(tmp_path_factory):
    server = Server.on_free_ports(two_checkpoint_repository(tmp_path_factory.mktemp("both"))).__enter__()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def two_models(two_checkpoints):
    """A gateway whose link to its server can be cut or held, which costs less than starting a server again."""
    with Relay(two_checkpoints.grpc_url) as link, running_gateway(f"--url={link.url}", "--retries=0") as gateway:
        yield gateway, link


@pytest.fixture
def link(two_models, page):
    """The page is open, with the cheaper of the two models chosen."""
    gateway, link = two_models
    visit(page, gateway)
    choose_model(page, "cached-prompt")
    page.get_by_label("Latency").select_option("320")  # words come sooner
    yield link
    link.mend()


def visit(page, gateway):
    page.goto(gateway.http_url)
    status_is(page, "Ready.")


def choose_model(page, name):
    with page.expect_response(f"**/choices?model={name}"):
        page.get_by_label("Model").select_option(name)
    expect(page.locator("#latency option").last).to_have_text("80 ms" if name == "cached-prompt" else "160 ms")


def status_is(page, text):
    """Playwright's own waits would look only once a second."""
    wait_for(lambda: text in page.get_by_role("status").text_content(), 60)


def button(page, name):
    """Skip the half second for which the microphone's button ignores presses once it has changed."""
    wait_for((found := page.get_by_role("button", name=name, exact=True)).is_visible, 60)
    if not found.is_enabled():
        page.clock.fast_forward(500)
    return found


def press(page, name):
    button(page, name).click()


def words_appear(page, selector):
    wait_for(page.locator(selector).count, 60)


def change(page, label, option):
    """Skip the time that a picker leaves for arrow keys."""
    page.get_by_label(label).select_option(label=option)
    page.clock.fast_forward(400)


def speak(page):
    """Start the microphone, and wait for new words."""
    press(page, "Start microphone")
    status_is(page, "Listening")
    words_appear(page, "#speech .part:last-child .line[aria-hidden] .settled:not(:empty)")


def stop(page):
    press(page, "Stop")
    status_is(page, "Done.")


def lines(page, pane="speech"):
    return page.locator(f"#{pane} p").all_text_contents()


def microphones(page):
    return page.evaluate("tracks.map((track) => track.readyState)")


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return download.value.suggested_filename, download.value.path().read_text()


def assert_the_subtitles_hold_every_line(page):
    cues = [cue.split("\n", 2)[1:] for cue in downloaded(page, "SRT")[1].strip().split("\n\n")]
    assert "".join("".join(text.split()) for _, text in cues) == "".join("".join(lines(page)).split()) != ""
    times = [span.split(" --> ") for span, _ in cues]
    assert all(start < end for start, end in times) and all(one[1] <= other[0] for one, other in pairwise(times))


def drop(page, name, content, copies=1):
    transfer = page.evaluate_handle(
        """([name, hex, copies]) => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(hex.match(/../g), (byte) => parseInt(byte, 16));
            while (copies--) transfer.items.add(new File([bytes], name));
            return transfer;
        }""",
        [name, content.hex(), copies],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def heard_by(sdk, call):
    """The SDK's segments for the settings and the audio of one of the page's calls."""
    request = json.loads(call[0])
    options = {name: request[name] for name in ("sample_rate", "language", "latency_ms")}
    updates = sdk.transcribe_stream([b"".join(call[1:])], **options)
    return [segment for update in updates for segment in update.segments]


def test_the_microphone_gives_the_sdks_captions_of_what_it_sent(page, gateway, gateway_llm, sdk, monkeypatch):
    monkeypatch.setattr(gateway_llm, "translate", lambda text: "one two three")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    visit(page, gateway)
    expect(page.get_by_label("Model")).to_be_hidden()
    expect(page.locator("#latency option")).to_have_text([f"{ms} ms" for ms in (2080, 1120, 560, 320, 240, 160)])
    page.select_option("#language", label="German")
    page.select_option("#latency", "560")
    page.select_option("#target", label="English")
    press(page, "Start microphone")
    for shown in ("#speech .tentative", "#speech .settled", "#translation .settled"):
        words_appear(page, f"{shown}:not(:empty)")

    change(page, "Translate to", "French")  # a change that is refused stops nothing
    expect(page.get_by_role("alert")).to_have_text(re.compile("not changed.*cannot translate German to French"))
    expect(page.locator("#target")).to_have_value("en")
    assert microphones(page) == ["live"]
    stop(page)

    (request, *packets), _ = page.calls
    rate, audio = json.loads(request)["sample_rate"], b"".join(packets)
    assert 0.2 < np.frombuffer(audio, np.int16).std() / samples_of(CLIP.stem).std() < 5
    segments = streamed_segments(sdk, audio, sample_rate=rate, language="de", latency_ms=560)
    assert lines(page) == [segment.text for segment in segments]
    # Where tentative words came to nothing, a line keeps only what had been committed.
    assert {"one two three"} <= set(lines(page, "translation")) <= {"one", "one two", "one two three"}
    assert downloaded(page, "SRT") == ("captions.srt", to_srt(Transcript("", None, 0, segments)))
    assert all(url.startswith(gateway.http_url) for url in requested)


def test_a_dropped_file_gives_the_sdks_transcript_and_markup_stays_text(page, gateway, gateway_llm, sdk, monkeypatch):
    visit(page, gateway)
    drop(page, "talk.wav", b"unread", copies=2)
    expect(page.get_by_role("alert")).to_have_text("2 files were dropped. Drop one at a time.")
    drop(page, "<i>notes.txt", b"not audio")
    advice = "<i>notes.txt was not transcribed. The audio cannot be decoded. Try another recording."
    expect(page.get_by_role("alert")).to_have_text(advice)

    monkeypatch.setattr(gateway_llm, "translate", lambda text: "<b>bold</b>")
    page.select_option("#language", "fr")
    page.select_option("#target", "de")
    drop(page, "talk.wav", wav(SPEECH))
    expect(page.get_by_role("alert")).to_contain_text("cannot translate French to German")
    page.select_option("#target", "en")
    drop(page, "<i>talk.wav", wav(SPEECH))
    status_is(page, "Done.")
    expected = sdk.transcribe(wav(SPEECH), language="fr")
    assert lines(page) == [segment.text for segment in expected.segments]
    assert set(lines(page, "translation")) == {"<b>bold</b>"}
    expect(page.locator("#speech h2")).to_have_text("<i>talk.wav")
    assert downloaded(page, "VTT") == ("_i_talk.vtt", to_vtt(expected))


def test_text_goes_only_when_the_user_says_so(page, link):
    speak(page)
    button(page, "Stop").dblclick()
    status_is(page, "Done.")
    first = lines(page)
    speak(page)
    assert microphones(page) == ["ended", "live"] and len(page.calls) == 2
    stop(page)
    both = lines(page)
    assert both[: len(first)] == first != both
    assert_the_subtitles_hold_every_line(page)

    drop(page, "notes.txt", b"not audio")
    press(page, "Replace")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt")
    page.set_input_files("#file", CLIP)
    press(page, "Cancel")
    press(page, "Clear")
    page.keyboard.press("Enter")  # on the harmless answer
    assert lines(page) == both

    page.set_input_files("#file", CLIP)
    press(page, "Add below")
    status_is(page, "Done.")
    everything, asked = lines(page), []
    assert everything[: len(both)] == both != everything
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.reload()
    status_is(page, "Ready.")
    assert (lines(page), asked) == (everything, ["beforeunload"])
    expect(page.get_by_label("Model")).to_have_value("cached-prompt")
    assert_the_subtitles_hold_every_line(page)

    page.set_input_files("#file", CLIP)
    press(page, "Replace")
    status_is(page, "Done.")
    assert lines(page) == everything[len(both) :]
    press(page, "Clear")
    press(page, "Clear it")
    expect(page.locator("#speech p")).to_have_count(0)
    page.reload()
    assert (lines(page), asked) == ([], ["beforeunload"])


def test_a_question_that_follows_another_at_once_gets_its_own_answer(page, link):
    page.set_input_files("#file", CLIP)
    status_is(page, "Done.")
    page.evaluate(
        """() => new Promise((closed) => {
            document.getElementById("dialog").addEventListener("close", closed);
            for (const name of ["#clear", "[value='Keep it']", "#clear"]) document.querySelector(name).click();
        })"""
    )
    assert lines(page)
    press(page, "Clear it")
    expect(page.locator("#speech p")).to_have_count(0, timeout=10_000)


def test_settings_change_while_the_microphone_stays_on(page, link, two_checkpoints):
    speak(page)
    change(page, "Language", "German")
    words_appear(page, "#speech .part:nth-child(2) .line")
    change(page, "Latency", "560 ms")
    words_appear(page, "#speech .part:nth-child(3) .line")
    choose_model(page, "unified")
    words_appear(page, "#speech .part:nth-child(4) .line")
    assert microphones(page) == ["live"]
    stop(page)

    requests = [json.loads(call[0]) for call in page.calls]
    settings = [(request["model"], request["language"], request["latency_ms"]) for request in requests]
    assert [language for _, language, _ in settings] == ["auto", "de", "de", "de"] and settings[1][2] == "320"
    assert settings[2:] == [("cached-prompt", "de", "560"), ("unified", "de", "560")]
    expected = []
    for prefix, call in zip(("hr_", "hr_", "hr_", ""), page.calls, strict=True):
        with Client(two_checkpoints.grpc_url, prefix=prefix) as sdk:
            expected += [segment.text for segment in heard_by(sdk, call)]
    assert lines(page) == expected
    assert_the_subtitles_hold_every_line(page)


def test_a_frozen_or_slow_server_is_shown_and_loses_no_word(page, link, two_checkpoints):
    speak(page)
    link.limit(0)
    status_is(page, "the server is not answering")
    link.limit(40_000)  # under half of the microphone's bytes a second
    status_is(page, "the server is falling behind")
    link.mend()
    status_is(page, "Listening")
    stop(page)
    with Client(two_checkpoints.grpc_url, prefix="hr_") as sdk:
        assert lines(page) == [segment.text for segment in heard_by(sdk, *page.calls)]


def test_an_outage_keeps_the_text_and_the_microphone_goes_on_after_it(page, link):
    speak(page)
    link.cut()
    status_is(page, "Stopped. The text so far is kept.")
    kept = lines(page)
    assert_the_subtitles_hold_every_line(page)
    press(page, "Start microphone")
    wait_for(lambda: microphones(page) == ["ended", "ended"])
    advice = "The speech server is not available: it may be stopped, restarting or full. Try again soon."
    expect(page.get_by_role("alert")).to_have_text(advice)
    expect(page.get_by_text(link.url)).to_be_hidden()
    page.get_by_text("Details").click()
    expect(page.get_by_text(link.url)).to_be_visible()
    assert (lines(page), microphones(page)) == (kept, ["ended", "ended"])

    link.mend()
    wait_for(lambda: page.request.post(f"{page.url}captions/choices").ok)
    speak(page)
    stop(page)
    assert lines(page)[: len(kept)] == kept != lines(page)
    assert_the_subtitles_hold_every_line(page)


def test_a_microphone_that_is_unplugged_is_named_and_its_last_words_come(page, link):
    speak(page)
    page.evaluate("tracks[0].dispatchEvent(new Event('ended'))")
    status_is(page, "Done.")
    expect(page.get_by_role("alert")).to_contain_text("The microphone was disconnected")
    assert_the_subtitles_hold_every_line(page)


def test_a_page_that_opens_before_its_server_connects_by_itself(page, link):
    link.cut()
    page.reload()
    status_is(page, "Not connected. Trying again")
    link.mend()
    wait_for(lambda: page.request.post(f"{page.url}captions/choices").ok)
    page.clock.fast_forward(3000)
    status_is(page, "Ready.")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_keyboard_alone_gets_through_a_wrong_key_a_dead_gateway_and_a_new_key(page, server):
    def enter(key, role, text):
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.insert_text(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role(role)).to_contain_text(text)

    def push_the_button(label):
        expect(found := button(page, label)).to_be_enabled()
        expect(found).to_be_focused()
        page.keyboard.press("Enter")

    shared = server("cached", "torch")
    flags = [f"--url={shared.grpc_url}", f"--port={free_port()}", "--max-upload-mb=1", "--drain-seconds=0"]
    with running_gateway(*flags, f"--api-key={KEY}") as gateway:
        page.goto(gateway.http_url)
        enter(f"{KEY}\u201d", "alert", "The API key is wrong. It holds the character \u201d")
        enter(KEY, "status", "Ready.")
        expect(page.get_by_label("Translate to")).to_be_hidden()
        expect(page.get_by_label("Language")).to_have_accessible_description(re.compile("cannot be told a language"))
        push_the_button("Start microphone")
        words_appear(page, "#speech .line[aria-hidden]")
        gateway.process.terminate()  # a kill would leave its stream open for a minute, and other tests need every one
        gateway.process.wait(60)
    wait_for(lambda: metrics(shared.metrics_url)["open_streams"] == 0)
    expect(page.get_by_role("alert")).to_contain_text("There is no connection to the gateway")
    assert_the_subtitles_hold_every_line(page)
    kept = lines(page)

    with running_gateway(*flags, "--api-key=new"):
        page.locator("#record").focus()  # the download's click had taken it
        push_the_button("Start microphone")
        expect(page.get_by_role("alert")).to_contain_text("API key has changed")
        enter("new", "status", "Ready.")
        push_the_button("Start microphone")
        status_is(page, "Listening")
        push_the_button("Stop")
        status_is(page, "Done")
        expect(page.get_by_role("button", name="Start microphone")).to_be_focused()
        page.set_input_files("#file", {"name": "film.mp4", "mimeType": "video/mp4", "buffer": bytes(1_000_001)})
        expect(page.get_by_role("alert")).to_contain_text("film.mp4 is over the gateway's limit of 1 MB")
    assert lines(page)[: len(kept)] == kept


def test_a_key_that_has_changed_is_asked_for_when_a_model_is_chosen(page, link):
    refusal = {"error": {"message": "the API key is missing or wrong", "code": "invalid_api_key"}}
    page.route("**/choices?*", lambda route: route.fulfill(status=401, json=refusal))
    page.get_by_label("Model").select_option("unified")
    expect(page.get_by_label("API key")).to_be_focused()


def test_each_language_is_offered_once_by_its_name_and_a_phone_shows_every_control(page, link):
    names = page.locator("#language option").all_text_contents()
    assert len(set(names)) == len(names) and names[0] == "Automatic"
    assert [
        name for name in names if name.startswith(("Arabic", "Chinese (", "en", "English", "German", "Japanese"))
    ] == [
        *("Arabic", "Chinese (China)", "Chinese (Taiwan)", "English"),
        *("English (United Kingdom)", "English (United States)", "German", "Japanese"),
    ]
    page.set_viewport_size({"width": 360, "height": 640})
    for control in page.locator("button:visible, select:visible").all():
        expect(control).to_be_in_viewport(ratio=1)
