"""Each field of a conversation is honoured, or refused by name."""

import json
from functools import cache

import pytest

from tests.support.chats import CALL, CHATML, TOOLS, chat, chat_tokenizer, encoder_of
from tokenmill.errors import ConversationError
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokenizer.chat import load_chat_template

LISTING = "{% if tools %}{{ tools | tojson }}{% endif %}"
CALLS = "{% for c in m.tool_calls %}{{ c.function.name }}"
CALLS += "{{ c.function.arguments | tojson }}{% endfor %}"
THOUGHT = "{% if m.thinking %}<think>{{ m.thinking }}</think>{% endif %}"
CALLED = 'weather{"city": "Oslo"}'
ANSWER = {"role": "assistant", "content": ""}


def chatml(body="{{ m.content }}", before=""):
    return before + CHATML.replace("{{ m.content }}", body)


FULL = chatml(THOUGHT + "{{ m.content | trim }}" + CALLS, LISTING)


@cache
def renderer(template, allow_dropped):
    return encoder_of(chat_tokenizer(template), allow_dropped=allow_dropped).render


def render(messages, template=FULL, allow=(), padded=False, **row):
    """The text, and that of each trained turn."""
    rendered = renderer(template, allow)(messages, row, (), padded)
    return rendered.text, [rendered.text[a:b].removesuffix("<|im_end|>") for a, b in rendered.turns]


def calling(arguments, **call):
    function = {"name": "weather", "arguments": arguments}
    return [*chat("Q"), ANSWER | {"content": None, "tool_calls": [{"function": function} | call]}]


@pytest.mark.parametrize(
    "weight", [{"weight": 0}, {"weight": 0.0}, {"train": False}, {"masked": True}, {"loss": "0"}]
)
@pytest.mark.parametrize("first", ["A1", ""])
def test_an_answer_of_weight_zero_is_only_context(weight, first):
    messages = chat("Q1", first, "Q2", "A2")
    text, _ = render(messages)
    messages[1] |= weight
    messages[3] |= {"weight": 1}
    assert render(messages) == (text, ["A2"])
    assert render(messages, system="S")[1] == ["A2"]


@pytest.mark.parametrize(
    ("index", "fields", "name"),
    [
        (1, {"weight": 0.5}, "weight"),
        (0, {"train": True}, "train"),
        (1, {"compute_loss": False}, "compute_loss"),
        (0, {"name": "Ann"}, "name"),
        (1, {"content": [{"type": "text", "text": "A", "loss_weight": 0}]}, "loss_weight"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(index, fields, name):
    messages = chat("Q", "A")
    messages[index] |= fields
    with pytest.raises(ConversationError, match=name) as caught:
        render(messages)
    assert f"--allow-dropped {name}" in caught.value.way_out
    assert render(messages, allow=(name,)) == render(chat("Q", "A"))


def test_a_field_that_the_template_reads_reaches_it():
    messages = [m | {"name": "Ann", "mood": "calm"} for m in chat("Q", "A")]
    template = chatml("{{ m.name }}{{ m['mood'] }}{{ m.content }}")
    assert render(messages, template)[1] == ["AnncalmA"]


def test_roles_mean_what_their_writers_meant():
    roles = ["developer", "Human", "model", "function", "bot"]
    given = [{"role": role, "content": f"c{i}"} for i, role in enumerate(roles)]
    usual = ["system", "user", "assistant", "tool", "assistant"]
    assert render(given) == render([m | {"role": r} for m, r in zip(given, usual, strict=True)])
    knowing = chatml("{{ '!' if m.role == 'developer' }}{{ m.content }}")
    assert "developer\n!c0" in render(given, knowing)[0]


def test_a_rows_system_message_and_arguments_reach_the_template():
    template = chatml(before="{{ effort }}")
    expected = "high" + render(chat("Q", "A", system="S"), template)[0]
    row = {"system": "S", "chat_template_kwargs": '{"effort": "high", "other": null}'}
    for messages in (chat("Q", "A"), chat("Q", "A", system="S")):
        assert render(messages, template, **row)[0] == expected
    with pytest.raises(ConversationError, match="effort"):
        render(chat("Q", "A"), **row)


@pytest.mark.parametrize(
    "answer",
    [
        {"function_call": {"name": "weather", "arguments": '{"city": "Oslo"}'}},
        {"tool_calls": [CALL["function"]]},
        {"tool_calls": json.dumps([CALL]), "content": None},
        {"content": [{"type": "tool_call", "value": json.dumps(CALL["function"])}]},
        {"content": [{"type": "tool_use", "name": "weather", "input": {"city": "Oslo"}}]},
    ],
)
def test_every_form_of_a_call_is_the_same_call(answer):
    assert render([*chat("Q"), ANSWER | answer])[1] == [CALLED]


@pytest.mark.parametrize(
    "spelling", ["{{ '' + c.function.arguments }}", "{{ c.function.arguments }}"]
)
def test_a_template_that_prints_arguments_as_they_come_gets_json(spelling):
    template = FULL.replace("{{ c.function.arguments | tojson }}", spelling)
    assert render(calling({"city": "Oslo"}), template)[1] == [CALLED]


def test_only_the_nulls_that_arrow_adds_go():
    arguments = {"city": "Oslo", "days": None}
    assert render(calling(arguments), padded=True)[1] == [CALLED]
    kept = ['weather{"city": "Oslo", "days": null}']
    assert render(calling(arguments))[1] == kept
    assert render(calling(json.dumps(arguments)), padded=True)[1] == kept


def test_parts_are_their_text_and_reasoning():
    parts = [{"type": "reasoning", "value": "R"}, {"type": "text", "text": "A"}, "B"]
    assert render(chat([{"type": "input_text", "text": "Q"}], parts))[1] == ["<think>R</think>AB"]
    only_parts = chatml("{% for part in m.content %}{{ part.text }}{% endfor %}")
    assert render(chat("Q", "A"), only_parts)[1] == ["A"]


@pytest.mark.parametrize(
    ("template", "messages", "row", "name"),
    [
        (
            CHATML.replace("in messages", "in messages if m.role != 'system'"),
            chat("Q", "A"),
            {"system": "a"},
            "system",
        ),
        (CHATML, chat("Q", "A"), {"tools": TOOLS}, "tools"),
        (CHATML, [*chat("Q"), ANSWER | {"thinking": "R"}], {}, "reasoning"),
        (
            chatml("{{ m.content.split('</think>')[-1] }}"),
            chat("Q", "<think>R</think>A"),
            {},
            "reasoning",
        ),
        (chatml("{{ m.content[:12] }}"), chat("A question that goes on", "A"), {}, "user"),
        (chatml("{{ m.content[:12] }}"), chat("Q", "An answer that goes on"), {}, "assistant"),
        (
            FULL.replace("arguments |", "arguments.x | default(0) |"),
            calling({"y": 7}),
            {},
            "tool_calls",
        ),
    ],
)
def test_what_the_template_leaves_out_is_an_error_until_allowed(template, messages, row, name):
    with pytest.raises(ConversationError, match="leaves out") as caught:
        render(messages, template, **row)
    assert caught.value.way_out.endswith(f"--allow-dropped {name}")
    assert len(render(messages, template, (name,), **row)[1]) == 1


def test_earlier_reasoning_may_be_stripped():
    template = chatml("{{ m.content if loop.last else m.content.split('</think>')[-1] }}")
    messages = chat("Q1", "<think>R1</think>A1", "Q2", "<think>R2</think>A2")
    assert render(messages, template)[1] == ["A1", "<think>R2</think>A2"]


def test_an_answer_that_the_template_leaves_open_gets_a_stop_token():
    template = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}" + CALLS + "{% endfor %}"
    template += "{# <|user|> <|assistant|> <|tool|> #}"
    assert render(chat("Q1", "A1", "Q2", "A2"), template)[1] == ["A1<|user|>", "A2<|user|>"]
    assert render(calling({"city": "Oslo"}), template)[1] == [CALLED + "<|tool|>"]


def test_a_call_that_runs_into_its_result_gets_a_stop_token():
    template = FULL.replace("<|im_end|>\n", "{{ '<|im_end|>' if not m.tool_calls }}")
    messages = [*calling({"city": "Oslo"}), {"role": "tool", "content": "</s>"}, *chat("Q", "A")]
    rendered = renderer(template, ())(messages)
    assert [rendered.text[a:b] for a, b in rendered.turns] == [CALLED + "<|im_end|>", "A<|im_end|>"]
    assert rendered.spelled == [rendered.text.index("</s>")]


def test_calls_get_the_short_ids_that_a_template_demands():
    check = "{% for c in m.tool_calls %}{{ c.id if c.id | length == 9 else raise_exception('9') }}"
    template = chatml(check + "{% endfor %}{{ m.tool_call_id }}{{ m.content }}" + CALLS)
    result = {"role": "tool", "content": "rain", "tool_call_id": "call_0123456789"}
    text, _ = render([*calling({}, id="call_0123456789"), result], template)
    assert text.count("call00001") == 2


def test_calls_without_ids_are_numbered_for_a_template_that_needs_them():
    ids = "{% for c in m.tool_calls %}{{ '#' + c.id }}{% endfor %}"
    template = chatml(ids + "{{ m.content }}" + CALLS)
    assert render(calling({}), template)[1] == ["#call00001weather{}"]
    assert render(calling({}, id="mine"), template)[1] == ["#mineweather{}"]


def test_reasoning_is_a_part_for_a_template_that_takes_it_so():
    parts = (
        "{% for p in m.content %}{{ '(%s)' % p.thinking if p.thinking else p.text }}{% endfor %}"
    )
    template = chatml(
        "{% if m.content is string %}{{ m.content }}{% else %}" + parts + "{% endif %}"
    )
    assert render([*chat("Q"), ANSWER | {"content": "A", "reasoning": "R"}], template)[1] == [
        "(R)A"
    ]


def test_rows_with_tools_take_the_tokenizers_template_for_tools():
    for_tools = chatml(before="{% for tool in tools %}{{ tool.function.name }}{% endfor %} ")
    tokenizer = chat_tokenizer(CHATML)
    tokenizer.chat_template = {"default": CHATML, "tool_use": for_tools}
    template = load_chat_template(tokenizer, load_tokenizer(tokenizer))
    (saved,) = (text.decode() for text in template.files().values())
    for tools in (None, TOOLS):
        expected = tokenizer.apply_chat_template(chat("Q", "A"), tools, tokenize=False)
        assert encoder_of(tokenizer).render(chat("Q", "A"), {"tools": tools}).text == expected
        assert render(chat("Q", "A"), saved, tools=tools)[0] == expected
    flat = [TOOLS[0]["function"]]
    assert render(chat("Q", "A"), for_tools, tools=flat)[0] == expected
