import os
import subprocess
import sys

from tests.support import builds, chats


def test_a_chat_build_does_not_say_that_pytorch_is_missing(tmp_path):
    chats.chat_tokenizer(chats.CHATML).save_pretrained(tmp_path / "chatml")
    builds.write_jsonl(tmp_path / "chat.jsonl", chats.conversations(3), "messages")
    code = (
        "import sys; sys.modules['torch'] = None; import tokenmill; "
        "tokenmill.build('chat.jsonl', 'out', 'chatml', messages='messages', val_ratio=0); "
        "assert not sys.modules['transformers'].is_torch_available()"
    )
    env = {k: v for k, v in os.environ.items() if not k.startswith("TRANSFORMERS_")}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
