"""Adapts a cache-aware checkpoint to a language: `make finetune`. Runs beside NeMo, and is in no wheel."""
