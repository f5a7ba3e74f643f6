"""Downloads a checkpoint from the Hugging Face hub, through its cache."""

from pathlib import Path

from huggingface_hub import snapshot_download

from nemotron_export.errors import HubError


def fetch(name: str, revision: str | None = None) -> Path:
    """Return the model's transformers folder if it has one, else its .nemo file."""
    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=["*.json", "model*.safetensors"]))
        if (folder / "config.json").exists() and any(folder.glob("model*.safetensors")):
            return folder
        archives = list(
            Path(snapshot_download(name, revision=commit_of(folder), allow_patterns=["*.nemo"])).glob("*.nemo")
        )
    except Exception as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        reason = next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
        raise HubError(f"cannot download {name}{f' at {revision}' if revision else ''}: {reason}") from None
    if len(archives) != 1:
        raise HubError(
            f"{name} has no model.safetensors and {len(archives)} .nemo files; download one and pass its path"
        )
    return archives[0]


def commit_of(fetched: Path) -> str:
    """The cache names a snapshot's folder after its commit."""
    return (fetched if fetched.is_dir() else fetched.parent).name
