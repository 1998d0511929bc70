"""The fields of a row that bear on its conversation. Any others are taken to be about the row.

Readers fetch these beside the messages, and `tokenizer/chat/rows.py` gives them their meaning.
"""

SYSTEM_FIELDS = (
    *("system", "system_prompt", "system_message"),
    *("system_instruction", "systemInstruction"),  # Gemini's two spellings
)
PROMPT_FIELDS = ("prompt", "instruction", "input", "context")
MEDIA_FIELDS = ("images", "videos", "audios", "image")
VERDICT_FIELDS = ("label", "kto_tag")  # false marks the answer as a bad one
WEIGHT_FIELDS = ("weight", "loss_weight", "loss_mask")
KWARGS, ONLY_LAST = "chat_template_kwargs", "only_last"
ROW_FIELDS = (
    *(*SYSTEM_FIELDS, *PROMPT_FIELDS, *MEDIA_FIELDS, *VERDICT_FIELDS, *WEIGHT_FIELDS),
    *(KWARGS, ONLY_LAST, "tools", "functions", "documents", "history"),
)
