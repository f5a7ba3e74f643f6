apiVersion: v2
name: nemotron-asr
description: NVIDIA's Nemotron speech models on Triton Inference Server
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
