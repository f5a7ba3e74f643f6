"""Loads a recognizer inside Triton and checks it, so that a ready model is a warm and correct one."""

import gc

import torch
import triton_python_backend_utils as pb_utils

from nemotron_client.errors import AsrError
from nemotron_server.bundle import Bundle
from nemotron_server.models.edge import Settings
from nemotron_server.recognizer import Recognizer
from nemotron_server.selfcheck import verify


def load_recognizer(settings: Settings, slots: int = 0) -> Recognizer:
    args = settings.args
    bundle = Bundle.open(settings.take_path("bundle"))
    threads = int(settings.take("threads")) or torch.get_num_threads()
    device = torch.device("cpu")
    if args["model_instance_kind"] == "GPU":
        if not torch.cuda.is_available():
            raise AsrError("config.pbtxt asks for a GPU, but PyTorch sees none; install its CUDA build or use KIND_CPU")
        device = torch.device("cuda", int(args["model_instance_device_id"]))
        torch.cuda.set_device(device)
    # Unless torch runs the network on the CPU, its tensors there are small, and its idle threads would only spin.
    torch.set_num_threads(threads if (bundle.backend, device.type) == ("torch", "cpu") else 1)

    recognizer = bundle.recognizer(device, threads, slots)
    verify(recognizer, bundle.reference())
    pb_utils.Logger.log_info(
        f"{args['model_instance_name']}: {bundle.name} verified on {device} ({bundle.backend}, {bundle.precision})"
    )
    gc.collect()
    gc.freeze()  # a full collection over torch's objects would stall every stream
    return recognizer
