import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl_suite.ensemble.files import Columns, read_log
from jaxrl_suite.errors import InputError

CLEAN = "time,angle,speed,u\n0,0.5,-1.25,1\n0.5,1.5,2.125,0\n1,2.5,3,-1\n1.5,3.5,4,1\n"
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
OBS = np.array([[0.5, -1.25], [1.5, 2.125], [2.5, 3], [3.5, 4]])
ACTION = np.array([[1.0], [0], [-1]])


def write(content, name="log.csv"):
    if isinstance(content, dict):
        name = name.replace(".csv", ".npz")
        np.savez(name, **content)
    else:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(content, max_gap=None, dt=None, **columns):
    return read_log(write(content), Columns(**columns), max_gap=max_gap, dt=dt)


def series(**columns):
    """A CSV whose observation x is the row's number."""
    rows = zip(*columns.values(), strict=True)
    lines = (",".join(map(str, (k, 0, *row))) for k, row in enumerate(rows))
    return "\n".join([",".join(["x", "u", *columns]), *lines]) + "\n"


def pairs(log):
    return [(int(a), int(b)) for a, b in zip(log.obs[:, 0], log.next_obs[:, 0], strict=True)]


def assert_clean(log):
    assert_array_equal(log.obs, OBS[:-1])
    assert_array_equal(log.next_obs, OBS[1:])
    assert_array_equal(log.action, ACTION)
    assert log.delta.tolist() == [0.5] * 3
    assert log.episode.tolist() == [0] * 3
    assert log.follows.tolist() == [False, True, True]


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, np.loadtxt(io.StringIO(BODY), delimiter=","), **options)
    return text.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolon": CLEAN.replace(",", ";"),
    "tab": CLEAN.replace(",", "\t"),
    "pipe": CLEAN.replace(",", " | "),
    "spaces": "A test of rig\n  " + CLEAN.replace(",", "   "),
    "sep line": "sep=;\n" + GERMAN,
    "decimal comma": GERMAN,
    "decimal comma, spaces": GERMAN.replace(";", " "),
    "decimal comma, quoted": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, no bom": CLEAN.encode("utf-16-le"),
    "cp1252": ("Prüfstand\n" + GERMAN).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'Rig 3, 5" arm\nGain,2,Rate,100,Hz\nBy,me,,\n\n' + CLEAN,
    "comments": "# a, b, c, d\n" + CLEAN.replace("\n1,", "\n# checked\n1,"),
    "savetxt": savetxt(header="time angle speed u"),
    "savetxt, commas": savetxt(header=HEADER, delimiter=","),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "padded": CLEAN.replace(",", " , "),
    "repeated header": CLEAN.replace("\n1,", f"\n\ufeff{HEADER}\n1,"),
    "units": f"{HEADER}\ns,rad,rad/s,N m\n{BODY}",
    "true and false": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "minus sign": CLEAN.replace("-", "−"),
    "gzip": gzip.compress(CLEAN.encode()),
    "index": f",{HEADER}\n" + "".join(f"{k},{row}\n" for k, row in enumerate(BODY.split())),
    "remarks": f"{HEADER},remark,reward\n" + BODY.replace("\n", ',"a,\nb",nan\n'),
    "last action empty": CLEAN[:-2] + "\n",
    "newest first": "\n".join([HEADER, *reversed(BODY.split())]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_reads_the_same_however_it_is_saved(form):
    log = read(FORMS[form])
    assert_clean(log)
    assert (log.obs_names, log.action_names) == (("angle", "speed"), ("u",))
    assert "observations: angle, speed" in log.notes[0]


TIME = np.arange(4) / 2


@pytest.mark.parametrize(
    "content",
    [
        {"obs": OBS, "action": [1, 0, -1, np.nan], "t": TIME, "meta": np.array({}, object)},
        {"obs": OBS, "action": ACTION, "dt": 0.5, "seed": 3, "image": np.zeros((4, 2, 2))},
        {"states": OBS[None], "actions": ACTION.T, "time": TIME},
        {"a": OBS[:, 0], "b": OBS[:, 1], "u": ACTION, "time": (1000 * TIME).astype("M8[ms]")},
        {"observations": OBS[:-1], "next_obs": OBS[1:], "act": ACTION, "dt": [[0.5]] * 3},
        {"obs": OBS[:-1], "obs_next": OBS[1:], "u": ACTION, "t": TIME[:-1]},
        {"obs": OBS[:-1], "next_obs": OBS[1:], "u": ACTION, "t": TIME[:-1], "next_t": TIME[1:]},
    ],
)
def test_arrays_read_like_the_csv(content):
    assert_clean(read(content))


def test_stacked_episodes_stay_apart():
    log = read({"obs": np.arange(6).reshape(2, 3, 1), "action": np.zeros((2, 2, 1))}, dt=0.1)
    assert pairs(log) == [(0, 1), (1, 2), (3, 4), (4, 5)]
    assert log.episode.tolist() == [0, 0, 1, 1]
    assert log.delta.tolist() == [0.1] * 4
    assert (log.obs_names, log.action_names) == (("obs_0",), ("action_0",))


SPLIT = [(0, 1), (1, 2), (3, 4), (4, 5)]


@pytest.mark.parametrize(
    ("columns", "expected", "episodes"),
    [
        ({"episode": "aaabbb"}, SPLIT, [0, 0, 1, 1]),
        ({"done": [0, 0, 1, 0, 0, ""]}, SPLIT, [0, 0, 1, 1]),
        ({"terminated": [False] * 6, "truncated": "001000"}, SPLIT, [0, 0, 1, 1]),
        ({"episode_starts": "100100"}, SPLIT, [0, 0, 1, 1]),
        ({"Time (s)": "012012"}, SPLIT, [0, 0, 1, 1]),
        ({"step": "012012"}, SPLIT, [0, 0, 1, 1]),
        ({"step": "012456"}, SPLIT, [0, 0, 0, 0]),
        ({"step": "111100", "done": "001000"}, SPLIT, [0, 0, 1, 1]),
        ({"t": "012456"}, SPLIT, [0, 0, 0, 0]),
        ({"t": "012234"}, SPLIT, [0, 0, 0, 0]),
        ({"dt": "119111"}, SPLIT, [0, 0, 0, 0]),
        ({"t": "012456", "dt": "111111"}, SPLIT, [0, 0, 0, 0]),
        ({"episode": "bababa"}, [(0, 2), (2, 4), (1, 3), (3, 5)], [0, 0, 1, 1]),
        ({"episode": "aabbaa"}, [(0, 1), (4, 5), (2, 3)], [0, 1, 2]),
    ],
)
def test_no_pair_spans_a_reset_or_a_gap(columns, expected, episodes):
    log = read(series(**columns))
    assert pairs(log) == expected
    assert log.obs_names == ("x",)
    assert log.episode.tolist() == episodes
    assert log.follows.tolist() == [False, *(log.obs[1:, 0] == log.next_obs[:-1, 0])]


def test_a_repeated_header_ends_an_episode_where_there_is_no_clock():
    assert pairs(read("x,u\n0,0\n1,0\nx,u\n2,0\n3,0\n")) == [(0, 1), (2, 3)]


def test_gaps_are_reported_and_max_gap_moves_the_limit():
    text = series(t=[0, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8])
    assert "1 gap(s), steps longer than 0.15" in read(text).notes[-1]
    assert "max_gap" in read(text).notes[-1]
    assert len(read(text, max_gap=0.2).obs) == 7
    assert len(read(text, max_gap=0.1).obs) == 6


def test_irregular_sampling_keeps_its_long_steps_but_not_a_pause():
    steps = np.random.default_rng(0).exponential(size=200).clip(max=5)
    steps[50] = 100
    assert_allclose(read(series(t=np.append(0, steps.cumsum()))).delta, np.delete(steps, 50))


def test_each_episode_may_have_its_own_rate():
    log = read(series(episode="a" * 30 + "b" * 10, t=[*range(30), *range(0, 40, 4)]))
    assert log.delta.tolist() == [1] * 29 + [4] * 9


def test_a_delta_since_the_row_before_gives_way_to_the_time():
    assert read(series(t=[0, 1, 3, 7], dt=[0, 1, 2, 4])).delta.tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("stamps", "step"),
    [
        ([1.7e9, 1.7e9 + 0.125, 1.7e9 + 0.25], 0.125),
        ([17 * 10**17 + k for k in (1, 4, 7)], 3),
        (["2024-01-31T23:59:59.5", "2024-02-01 00:00:00", "2024-02-01T00:00:00.5"], 0.5),
        (["2024-03-31T01:59:59+01:00", "2024-03-31T03:00:00+02:00", "2024-03-31T01:00:01Z"], 1),
        (["9:59:58", "10:00:00", "10:00:02"], 2),
    ],
)
def test_time_keeps_its_precision(stamps, step):
    assert read(series(timestamp=stamps)).delta.tolist() == [step] * 2


@pytest.mark.parametrize(
    ("labels", "episodes"), [({}, [0, 0, 1, 1]), ({"done": "0000"}, [0, 0, 0, 0])]
)
def test_transitions_chain_where_observations_meet(labels, episodes):
    log = read(series(next_x=[1, 9, 3, 4], **labels))
    assert pairs(log) == [(0, 1), (1, 9), (2, 3), (3, 4)]
    assert log.follows.tolist() == [False, True, False, True]
    assert log.episode.tolist() == episodes
    assert log.delta.tolist() == [1] * 4


def test_an_irregular_transition_with_no_next_time_is_left_out():
    log = read(series(next_x=[1, 2, 3, 4], t=[0, 1, 3, 7]))
    assert log.delta.tolist() == [1, 2, 4]
    assert "Left out 1 row" in log.notes[-1]


@pytest.mark.parametrize(
    ("header", "columns", "obs", "actions"),
    [
        ("t,T,Action,reward", {}, ("T",), ("Action",)),
        ("t,obs0,obstacle,u0", {}, ("obs0",), ("u0",)),
        ("q1,q2,tau,other", {"observations": "q*", "actions": "tau"}, ("q1", "q2"), ("tau",)),
        ("q[1],q1,a,b", {"observations": "q[1]", "actions": "b,a"}, ("q[1]",), ("b", "a")),
        ("q,q_next,qu,z", {"observations": "q*", "actions": "qu"}, ("q",), ("qu",)),
        ("t,delta,u,f", {"observations": "u,t", "actions": "delta"}, ("u", "t"), ("delta",)),
    ],
)
def test_columns_are_chosen_by_name(header, columns, obs, actions):
    log = read(f"{header}\n{BODY}", **columns)
    assert (log.obs_names, log.action_names) == (obs, actions)


def table(**columns):
    lines = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return "\n".join([",".join(columns), *lines]) + "\n"


LEVEL = np.sin(np.arange(10)).round(3)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, range(0, 70, 7)) for name in ("Unnamed: 0.1", "__index_level_0__", "sample_no")),
        *((name, range(1, 11)) for name in ("X", "k", "Zeile")),
        ("n", [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]),
        ("n", [0, 1, 2, 3, 4, 0, 1, 2, 3, 4]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"observations": "*"}])
def test_an_index_is_no_observation(name, values, options):
    text = table(**{name: values}, T1=LEVEL, Q1=LEVEL[::-1])
    assert read(text, actions="Q1", **options).obs_names == ("T1",)
    assert read(text, actions="Q1", observations=(name, "T1")).obs_names == (name, "T1")


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("state,level,flow,u", "observations"),
        ("state_of_charge,voltage,current,u", "observations"),
        ("obs_count,level,flow,u", "observations"),
        ("obs_0,act_pos,obs_1,u", "actions"),
    ],
)
def test_an_unclear_choice_of_columns_is_refused(header, role):
    with pytest.raises(InputError, match=f"Name them as columns.{role}="):
        read(f"{header}\n{BODY}")
    names = header.split(",")
    assert read(f"{header}\n{BODY}", observations=names[:3], actions="u").obs.shape == (3, 3)


def test_a_log_taken_as_it_stands_keeps_its_index_and_its_lone_state():
    def names(**columns):
        path = write(table(**columns, T1=LEVEL, u=LEVEL))
        return read_log(path, Columns(), is_literal=True).obs_names

    assert (names(k=range(10)), names(state=LEVEL)) == (("k", "T1"), ("state",))


def clocked(name, step, start=0):
    return table(**{name: start + step * np.arange(10)}, x=LEVEL, u=LEVEL[::-1])


@pytest.mark.parametrize("max_gap", [None, 45])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (clocked("time_ms", 30_000), {}),
        (clocked("Time (min)", 0.5), {}),
        (clocked("timestampNs", 30 * 10**9), {}),
        (clocked("time_days", 30 / 86_400), {}),
        (clocked("date", 30 / 86_400, 45_000), {"time_unit": "d"}),
        (table(dt_ms=[30_000] * 10, x=LEVEL, u=LEVEL), {}),
    ],
)
def test_files_are_brought_into_the_first_one_s_unit(text, options, max_gap):
    write(clocked("time_s", 30), "a.csv"), write(text, "b.csv")
    log = read_log("*.csv", Columns(), max_gap=max_gap, **options)
    assert_allclose(log.delta, [30] * 18, rtol=1e-6)
    assert log.time_unit == "s"


@pytest.mark.parametrize("text", [clocked("time", 30_000), clocked("date", 30 / 86_400, 45_000)])
def test_a_unit_that_is_not_stated_is_not_guessed(text):
    write(clocked("time", 30), "a.csv"), write(text, "b.csv")
    with pytest.raises(InputError, match=r"b\.csv, but 30 in a\.csv.*time_unit="):
        read_log("*.csv", Columns())


def test_a_lone_capital_t_has_to_be_named():
    text = "T,Ca,u\n400,1,0\n390,2,1\n380,3,0\n"
    with pytest.raises(InputError, match=r"time or a temperature.*columns.time=T"):
        read(text)
    assert read(text, observations="T,Ca").obs[:, 0].tolist() == [400, 390]
    assert read(text, time="T").obs_names == ("Ca",)


def test_a_logs_names_select_the_same_columns_from_another_form():
    log = read({"obs": OBS, "action": ACTION})
    rows = np.column_stack([OBS[1:, ::-1], ACTION, OBS[:-1, ::-1], [7] * 3, [0.5] * 3])
    header = "next_obs_1,next_obs_0,action,obs_1,obs_0,obs_2,dt"
    np.savetxt("other.csv", rows, header=header, delimiter=",")
    columns = Columns(observations=log.obs_names, actions=log.action_names)
    assert_clean(read_log("other.csv", columns))


@pytest.mark.parametrize("pattern", ["logs", "logs/run*", "**/run*"])
def test_files_join_by_name_in_natural_order(pattern):
    Path("logs").mkdir()
    write("x,y,u\n0,5,0\n1,6,0\n", "logs/run2.csv")
    write("u,extra,y,x\n0,9,7,2\n0,9,8,3\n", "logs/run10.csv")
    write({"y": [9, 9], "x": [4, 5], "u": [0]}, "logs/run11.npz")
    write("Notes", "logs/about.txt")
    log = read_log(pattern, Columns())
    assert log.obs.tolist() == [[0, 5], [2, 7], [4, 9]]
    assert log.episode.tolist() == [0, 1, 2]
    assert not log.follows.any()


def test_a_name_is_tried_before_it_is_a_glob():
    assert_clean(read_log(write(CLEAN, "log[1].csv"), Columns()))
    with pytest.raises(InputError, match=r"No file matches 'log1.csv'. Did you mean 'log\[1\]"):
        read_log("log1.csv", Columns())


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (CLEAN.replace("time", "time_ms"), "one unit of time"),
        (CLEAN.replace("time", "other"), "b.csv has no column of time"),
        (CLEAN.replace("speed", "other"), "b.csv has no column 'speed'"),
    ],
)
def test_files_that_differ_are_refused(other, message):
    write(CLEAN, "a.csv"), write(other, "b.csv")
    with pytest.raises(InputError, match=message):
        read_log("*.csv", Columns())


def cell(text):
    return CLEAN.replace("2.125", text)


FAULTS = [
    (cell("nan"), {}, "line 3, column 'speed': the value is NaN"),
    (cell(""), {}, "line 3, column 'speed': the cell is empty"),
    (cell("-inf"), {}, "line 3, column 'speed': the value -inf is infinite"),
    (cell("1e39"), {}, "too large for float32"),
    (cell("ERR"), {}, "line 3, column 'speed': 'ERR' is not a number"),
    (cell("1_2"), {}, "'1_2' is not a number"),
    (cell('"1,234"'), {}, "thousands separator"),
    (cell('"1,234.5"'), {}, "thousands separator"),
    (cell('"2,5"'), {}, "mixes decimal commas and points"),
    (cell("2,5"), {}, "line 3: 5 cell(s), but the header has 4"),
    ("x;u\n1,234;1\n2,345;0\n", {}, "line 2, column 'x': '1,234' may have"),
    ("x;u\n1.234;0,5\n987;0\n", {}, "line 2, column 'x': '1.234' may have"),
    (CLEAN.replace("\n0.5,", "\n#N/A,"), {}, "line 3, column 'time': '#N/A'"),
    (CLEAN.replace(",0\n", ",\n"), {}, "line 3, column 'u': the cell is empty"),
    (CLEAN[:-5], {}, "line 5: 2 cell(s), but the header has 4. The file is cut"),
    (series(y=["0.125"] * 12)[:-2], {}, "line 13, column 'y': the file seems cut inside '0.12'"),
    ("obs_0,obs_1,u\n0,,0\n1,,0\n", {}, "line 2, column 'obs_1': the cell is empty"),
    (CLEAN + "\0\0\0", {}, "line 6: NUL bytes"),
    (CLEAN + "Total,8,7.875,1\n", {}, "line 6: 'Total' is a summary"),
    ('x,u,note\n0,0,"a\n1,0,b\n2,0,c\n', {}, "line 2: a quote is not closed"),
    (gzip.compress(CLEAN.encode())[:-9], {}, "cut or damaged gzip"),
    (BODY, {}, "has no header"),
    (HEADER, {}, "no rows of numbers"),
    ("", {}, "is empty"),
    (b"PK\x03\x04\0\0", {}, "Excel"),
    (bytes(range(256)), {}, "binary"),
    (CLEAN.replace("speed", "angle"), {}, "line 1: two columns are named 'angle'"),
    (CLEAN.replace(",u", ",force"), {}, "Set columns.actions"),
    (CLEAN, {"observations": "angel"}, "no column 'angel' for columns.observations. Did you mean"),
    (CLEAN, {"observations": "u", "actions": "u"}, "Name it once"),
    (CLEAN, {"time": "*e"}, "columns.time fits time, angle"),
    (CLEAN, {"max_gap": 0.1}, "has no transitions"),
    (series(y="12", next_x="12"), {}, "no column 'next_y'"),
    (series(y="12", z="12"), {"next_observations": "z"}, "Name one for each"),
    (series(dt="101"), {}, "line 3, column 'dt': the step is 0"),
    (series(done="020"), {}, "line 3, column 'done': 2 is not a flag"),
    (series(episode=["a", "", "a"]), {}, "line 3, column 'episode'"),
    (series(episode="abc"), {}, "has no transitions"),
    (series(t="00112233"), {}, "the time repeats"),
    (series(t="3172958460"), {}, "the time goes back"),
    (series(t=["01/02/2024", "02/02/2024"]), {}, "'01/02/2024' is not an ISO time"),
    ({"obs": OBS, "action": [0, np.nan, 0]}, {}, "row 1, column 'action': the value is NaN"),
    ({"obs": OBS, "action": [0, 0]}, {}, "'action' has shape (2,), but 'obs' has (4, 2)"),
    ({"obs": OBS, "next_obs": OBS, "action": ACTION}, {}, "same length"),
    ({"obs": np.array([[1], [1, 2]], object), "action": [0]}, {}, "pickle"),
    ({"obs": np.zeros((2, 2, 2, 2)), "action": [0]}, {}, "shape (2, 2, 2, 2)"),
    ({"obs": np.zeros((0, 2)), "action": []}, {}, "no rows"),
    ({"obs": OBS, "action": ACTION, "episode": [0, np.nan, 0]}, {}, "row 1, column 'episode'"),
]


@pytest.mark.parametrize(("content", "options", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_a_fault_is_named_in_one_line(content, options, message):
    with pytest.raises(InputError) as error:
        read(content, **options)
    assert message in str(error.value)
    assert str(error.value).startswith("log.")
    assert "\n" not in str(error.value)


def test_a_cut_npz_is_named():
    path = Path(write({"obs": OBS, "action": ACTION}))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"log\.npz is cut"):
        read_log("log.npz", Columns())
