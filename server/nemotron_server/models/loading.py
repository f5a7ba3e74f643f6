"""Loads a recognizer inside Triton and checks it, so that a model that answers is a warm and correct one."""

import gc
from dataclasses import replace

import torch
import triton_python_backend_utils as pb_utils

from nemotron_client.protocol.errors import AsrError
from nemotron_server.bundle.bundle import Bundle
from nemotron_server.bundle.native import encoder_version, require_selected_engine
from nemotron_server.bundle.selfcheck import verify
from nemotron_server.cores import usable_cores
from nemotron_server.models.edge import Settings
from nemotron_server.models.remote_encoder import RemoteEncoder
from nemotron_server.streaming.capacity import AUTO, DEFAULT_GPU_SLOTS, Capacity


def _device(settings: Settings) -> torch.device:
    if settings.args["model_instance_kind"] != "GPU":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise AsrError("config.pbtxt asks for a GPU, but PyTorch sees none; install its CUDA build or use KIND_CPU")
    return torch.device("cuda", int(settings.args["model_instance_device_id"]))


def _instances_on_device(settings: Settings) -> int:
    """Triton has filled in each group's kind, count and GPUs."""
    kind, index = settings.args["model_instance_kind"], int(settings.args["model_instance_device_id"])
    groups = [group for group in settings.config["instance_group"] if group["kind"] == f"KIND_{kind}"]
    return sum(group["count"] for group in groups if kind != "GPU" or index in group["gpus"])


def stream_limits(settings: Settings) -> tuple[int, Capacity | None]:
    """The slots for streams, and unless max_streams is a number, the capacity that they share."""
    if (given := settings.take("max_streams")) != AUTO:
        return int(given), None
    bundle = Bundle.open(Settings(settings.args).take_path("bundle"))
    if not (path := bundle.capacity_path(_device(settings))).exists():
        pb_utils.Logger.log_warn(
            f"this device's capacity has not been measured, so {DEFAULT_GPU_SLOTS} streams are admitted whatever "
            "they cost; run `nemotron-asr build REPO` on this machine"
        )
        return DEFAULT_GPU_SLOTS, None
    capacity = replace(Capacity.read(bundle.config, path), instances=_instances_on_device(settings))
    return capacity.slots, capacity


class Loaded:
    """A recognizer. It is verified at once, or in the native layout before its first answer, since BLS comes later."""

    def __init__(self, settings: Settings, slots: int = 0) -> None:
        args = settings.args
        self._instance = args["model_instance_name"]
        self._bundle = bundle = Bundle.open(settings.take_path("bundle"))
        threads = int(settings.take("threads")) or min(torch.get_num_threads(), usable_cores())
        device = _device(settings)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self.asynchronous = device.type == "cuda"  # whether the host is free while the network runs
        # Unless torch runs the network on the CPU, its tensors there are small, and its idle threads would only spin.
        torch.set_num_threads(threads if (bundle.backend, device.type) == ("torch", "cpu") else 1)

        encoder, self._verified = None, False
        if name := settings.take("encoder", default=""):
            encoder = RemoteEncoder(name, encoder_version(bundle), device)
        self.recognizer = bundle.recognizer(device, threads, slots, encoder=encoder)
        if not encoder:
            self.require_verified()
        elif bundle.backend == "tensorrt":
            require_selected_engine(bundle, device)

    def require_verified(self) -> None:
        if self._verified:
            return
        bundle, device = self._bundle, self.recognizer.executor.device
        verify(self.recognizer, bundle.reference())
        self._verified = True
        pb_utils.Logger.log_info(
            f"{self._instance}: {bundle.name} verified on {device} ({bundle.backend}, {bundle.precision})"
        )
        gc.collect()
        gc.freeze()  # a full collection over torch's objects would stall every stream
