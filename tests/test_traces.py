import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim import InputError
from dsv41sim.readers.traces.files import read_trace
from dsv41sim.simulation.cache.reuse import measure_reuse


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def mooncake(time_ms, tokens, ids, output=5):
    return {"timestamp": time_ms, "input_length": tokens, "output_length": output, "hash_ids": ids}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="trace.txt", **options):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return read_trace(tmp_path / name, **options)

    return write_and_read


def test_public_traces_give_the_reference_statistics(shared):
    folder = shared / "traces"
    for row in csv.DictReader((folder / "trace_stats.csv").read_text().splitlines()):
        pattern = "weka" if row["trace"] == "weka_all" else row["trace"].replace("weka_", "weka/") + ".*"
        trace = read_trace(next(folder.glob(pattern)))
        assert len(trace) == int(row["requests"])
        assert trace.duration_s == pytest.approx(float(row["duration_s"]), abs=1e-3)
        assert trace.input_tokens.sum() == int(row["total_input_tokens"])
        assert trace.output_tokens.sum() == int(row["total_output_tokens"])
        assert measure_reuse(trace).hit_tokens == int(row["inf_hit_tokens"] or 0)


@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz"])
def test_unsorted_times_blank_lines_and_empty_answers(read, name):
    text = "\n" + lines(mooncake(3000, 1100, [1, 2, 4], 0)) + "\r\n" + lines(mooncake(1000, 1030, [1, 2, 3]))
    trace = read(text, name)
    assert trace.arrival_s.tolist() == [0, 2]
    assert trace.output_tokens.tolist() == [5, 0]
    assert measure_reuse(trace).hit_tokens == 1024


def test_bailian_ids_are_chained_and_turns_joined(read):
    def turn(chat, parent, ids):
        return mooncake(chat, 16 * len(ids), ids) | {"chat_id": chat, "parent_chat_id": parent}

    trace = read(lines(turn(0, -1, [1, 2]), turn(1, -1, [9, 2]), turn(2, 0, [1, 2, 3])))
    assert trace.arrival_s.tolist() == [0, 1, 2]
    assert trace.conversations().tolist() == [0, 1, 0]
    assert measure_reuse(trace).hit_tokens == 32


@pytest.mark.parametrize("indent", [None, 2])
def test_weka_ids_are_local_and_subagent_clocks_restart(tmp_path, indent):
    def request(t, ids):
        return {"t": t, "type": "n", "in": 64 * len(ids) + 9, "out": 3, "hash_ids": ids, "api_time": 1}

    helper = {"t": 10, "type": "subagent", "requests": [request(2, [1, 7])]}
    for name in "ab":
        conversation = {"id": name, "block_size": 64, "requests": [request(0, [1, 2]), helper]}
        (tmp_path / f"{name}.json").write_text(json.dumps(conversation, indent=indent))
    trace = read_trace(tmp_path)
    assert trace.arrival_s.tolist() == [0, 0, 12, 12]
    assert trace.pause_s.tolist() == [0, 0, 11, 11]
    assert measure_reuse(trace).hit_tokens == 2 * 64


@pytest.mark.parametrize(
    "text",
    [
        "time,input,output\n1,100,7\n2.5,200,0\n",
        "\ufeffMy export\n\nOutput Tokens;Time (s);Input Tokens\r\n7;1;100\r\n;;\r\n0;2,5;200,0\r\n",
        "time_ms\tisl\tosl\n0\t100\t7\n1500\t200\t0",
        "timestamp,input,output\n1800000000000,100,7\n1800000001500,200,0",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.0000000,100,7\n"
        "2023-11-17 00:00:00.5000000,200,0",
        "Timestamp,Model,Request tokens,Response tokens,Total tokens\n5,GPT-4,100,7,107\n6.5,GPT-4,200,0,200",
    ],
)
def test_tables_as_people_save_them(read, text):
    trace = read(text)
    assert trace.arrival_s.tolist() == [0, 1.5]
    assert (trace.input_tokens.tolist(), trace.output_tokens.tolist()) == ([100, 200], [7, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,input,output\n1,2,3\n\n2,many,3\n", "line 4: input_tokens"),
        ("time,input,output\n1,2,-3\n", "line 2: output_tokens"),
        ("time;input;output\n1;2.000;3\n", "line 2: input_tokens"),
        ("time,input,output\n1,2,000,3\n", "line 2: the row has more"),
        ("time,input,output\n1,2\n", "line 2: the row has too few"),
        ("time,input,output\n01/02/2024 10:00,2,3\n02/02/2024 9:00,2,3\n", "line 2: .*--date-order"),
        ("time,input,output\nnan,2,3\n", "line 2: a time"),
        ("time,input,output\n", "no requests"),
        ("a,b\n1,2\n", "not a trace"),
        ("\n\n", "no requests"),
        (lines(mooncake(0, 5, [1])) + '\n{"timestamp": 1, "inp', "line 3"),
        (lines({"timestamp": 1, "output_length": 1}), "line 1: the field 'input_length' is missing"),
        (lines(mooncake(0, 5.5, [1])), "line 1: the input length"),
        (lines(mooncake(0, 128, [1, 2])), "--block-size"),
        (lines(mooncake(0, 5, ["x"])), "hash_ids"),
        (lines(mooncake(0, 5, [1]), 7), "line 2"),
        ("[" * 100_000, "recursion limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_record_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(lines(mooncake(0, 5, [1])).encode() * 99)[:-12])
    with pytest.raises(InputError, match=r"[Cc]annot read"):
        read_trace(tmp_path / "t.gz")


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 2), min_size=1, max_size=6), st.integers(0, 3)), min_size=1)
)
def test_unlimited_hits_follow_the_definition(tmp_path_factory, prompts):
    records = [mooncake(0, 4 * len(ids) - short, ids) for ids, short in prompts]
    path = tmp_path_factory.mktemp("trace") / "t.jsonl"
    path.write_text(lines(*records))
    seen, expected = set(), 0
    for record in records:
        ids = record["hash_ids"]
        prefixes = {tuple(ids[: n + 1]) for n in range(len(ids))}
        expected += min(4 * len(prefixes & seen), record["input_length"])
        seen |= prefixes
    assert measure_reuse(read_trace(path, block_size=4)).hit_tokens == expected
