"""A real small model behind llama.cpp's server, on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

_SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
    "rope_freq_base": "rope_theta",
}


def smollm2_as_gguf(name):
    """Downloads a SmolLM2 model, and keeps it in the hub's cache with 8-bit weights."""
    import gguf
    import huggingface_hub
    import safetensors.torch

    path = huggingface_hub.cached_assets_path("stoker", *name.split("/")) / "q8_0.gguf"
    if path.exists():
        return path
    config, tokenizer, chat = (
        json.loads(Path(huggingface_hub.hf_hub_download(name, f"{own}.json")).read_text())
        for own in ("config", "tokenizer", "tokenizer_config")
    )
    weights = huggingface_hub.hf_hub_download(name, "model.safetensors")
    unfinished = path.with_suffix(f".{os.getpid()}")
    writer = gguf.GGUFWriter(unfinished, "llama")
    for ours, theirs in _SIZES.items():
        getattr(writer, f"add_{ours}")(config[theirs])

    numbers = tokenizer["model"]["vocab"]
    tokens, special = sorted(numbers, key=numbers.get), {own["content"] for own in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if own in special else gguf.TokenType.NORMAL for own in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for theirs, tensor in safetensors.torch.load_file(weights).items():
        array, ours = tensor.float().numpy(), names.get_name(theirs, try_suffixes=[".weight"])
        if theirs.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where transformers pairs the two halves of a head.
            array = array.reshape(-1, 2, half, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if array.ndim == 2 else "F32"]
        writer.add_tensor(ours, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return unfinished.rename(path)


@contextlib.contextmanager
def serving(name, log, key=""):
    """Yields the endpoint. The server has one thread, and one slot whose prompt it caches."""
    program = shutil.which("llama-server") or Path(sys.prefix) / "llama/bin/llama-server"
    model = smollm2_as_gguf(name)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [program, "--model", model, "--alias", name, "--host", "127.0.0.1", "--port", port, "--seed", 0]
    command += [
        "--threads",
        1,
        "--parallel",
        1,
        "--ctx-size",
        4096,
        "--no-webui",
        *(["--api-key", key] * bool(key)),
    ]
    local = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        open(log, "w") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as server,
    ):
        try:
            deadline = time.monotonic() + 300
            while True:
                with contextlib.suppress(OSError), local.open(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                assert server.poll() is None and time.monotonic() < deadline, Path(log).read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
