"""The fields of a row that bear on its conversation. Any others are taken to be about the row.

Readers fetch these beside the messages, and `tokenizer/chat/rows.py` gives them their meaning.
"""

SYSTEM_FIELDS = ("system", "system_prompt")
PROMPT_FIELDS = ("prompt", "instruction", "input", "context")
MEDIA_FIELDS = ("images", "videos", "audios", "image")
KWARGS = "chat_template_kwargs"
_OTHERS = ("tools", "functions", "documents", "history", "label")
ROW_FIELDS = (*SYSTEM_FIELDS, *PROMPT_FIELDS, *MEDIA_FIELDS, KWARGS, *_OTHERS)
