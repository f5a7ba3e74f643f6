"""The command blocks that test_examples.py does not run, by page and a snippet that only that block holds."""

_AGENTS = "make test-agents runs it"
_DATASETS = "downloads datasets"

NOT_RUN = {
    ("README", "make demo"): "downloads a model, and runs this very suite",
    ("README", "pip install"): "downloads packages; tests/deploy/test_install.py installs the project without them",
    ("voice-agents", "NvidiaSTTService"): _AGENTS,
    ("voice-agents", "nvidia.STT"): _AGENTS,
    ("voice-agents", "OpenAIRealtimeSTTService"): _AGENTS,
    ("voice-agents", "openai.STT"): _AGENTS,
    ("deployment", "compose.yaml up"): "needs Docker and a GPU",
    ("deployment", "--profile gateway"): "needs Docker and a GPU",
    ("deployment", "helm install"): "needs Docker and a cluster",
    ("upgrading", "helm rollback"): "needs a cluster",
    ("own-triton", "virtualenv"): "needs NVIDIA's image; tests/server/models/test_fleet.py uses --python-env",
    ("translation", "vllm serve"): "needs a GPU",
    ("gpu-check", "--stages"): "needs a GPU",
    ("gpu-check", "make gpu-kit"): "downloads packages; make gpu-rehearsal runs it",
    ("gpu-check", "install.py"): "needs a GPU; make gpu-rehearsal runs it on the CPU",
    ("evaluation", "-o english"): _DATASETS,
    ("evaluation", "-o multilingual"): _DATASETS,
    ("evaluation", "comet-score"): _DATASETS,
    ("evaluation", "-o croatian"): _DATASETS,
    ("finetuning", "numba-cuda"): "downloads packages",
    ("finetuning", "make finetune"): "needs a GPU; tests/export/test_finetune.py runs it on the CPU",
    ("finetuning", "models-hr"): "needs the result of that; the suite serves and scores a small one",
    ("finetuning", "test_trained.py"): "runs a part of this very suite",
    ("performance", "bench baselines"): "needs full-size checkpoints and NeMo",
    ("testing", "SPEECH_MANIFEST"): _DATASETS,
}
