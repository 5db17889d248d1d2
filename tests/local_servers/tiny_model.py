"""Writes a model of 7 MB that real servers can load: `python tiny_model.py FILE`. It needs gguf and huggingface_hub.

It has a real model's tokenizer. Its one layer adds nothing, so each token depends only on the one before, and the
weights chain them into REPLY. Any other reply was cut short.
"""

import json
import sys
from pathlib import Path

REPLY = "Very well then I shall look further"
TOKENIZER, END, WIDTH = "HuggingFaceTB/SmolLM2-135M-Instruct", "<|im_end|>", 32


def write(path):
    import gguf
    import numpy
    from huggingface_hub import hf_hub_download

    tokenizer = json.loads(Path(hf_hub_download(TOKENIZER, "tokenizer.json")).read_text())
    ids, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(131_072)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_rope_dimension_count(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(ids["<|im_start|>"])
    writer.add_eos_token_id(ids[END])
    writer.add_add_bos_token(False)

    chain = [ids[each] for each in (*REPLY.replace(" ", " Ġ").split(), END)]
    embedding, output = numpy.zeros((2, len(tokens), WIDTH), numpy.float16)
    embedding[:, 0] = 1
    for place, token in enumerate(chain):
        output[token, place] = 20
        embedding[token] = numpy.eye(WIDTH)[place + 1]
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", numpy.ones(WIDTH, numpy.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", numpy.zeros((WIDTH, WIDTH), numpy.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(sys.argv[1])
