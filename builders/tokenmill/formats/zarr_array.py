from tokenmill.formats.zarr.array import ZarrTokens as ZarrTokens

GPT2 = {"eos_id": 50256, "vocab_size": 50257}
