"""An agent in real work: slips, floors, many contexts, and a file that others can touch."""

import contextlib
import os
import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandit as jb
from helpers import ROOT
from jaxbandit._agent import database

ARMS, LINUCB = ["a", "b"], jb.LinUCB(reg=2)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def plain(path=None, **settings):
    return jb.Agent(jb.UCB(), ARMS, path, horizon=1000, **settings)


def soils(*values):
    return pd.DataFrame({"soil": values, "rain": np.arange(len(values)) / 2})


def assert_alike(first, second):
    days = soils("clay", "sand", "clay")
    pd.testing.assert_frame_equal(first.predict(days), second.predict(days))
    pd.testing.assert_frame_equal(*(each.estimates(days[:1]) for each in (first, second)))
    assert first.choose(context=days).arm.tolist() == second.choose(context=days).arm.tolist()


def test_after_a_correction_or_a_withdrawal_it_equals_one_that_never_saw_the_slip(tmp_path):
    slipped, clean = jb.Agent(LINUCB, ARMS, tmp_path / "log.db"), jb.Agent(LINUCB, ARMS)
    for agent in slipped, clean:
        agent.choose(context=soils("clay", "sand", "sand", "clay"))
    other = jb.Agent.open(tmp_path / "log.db")
    slipped.learn([0, 1, 2, 3], [1, -999, 5, 6])
    other.estimates({"soil": "clay", "rain": 0})
    slipped.correct(1, 7)
    slipped.correct(1, 2)
    slipped.withdraw([2, 3])
    slipped.learn(2, 0)
    slipped.learn_from(soils("clay").assign(arm="a", y=99), arm="arm", reward="y")
    slipped.choose(context={"soil": "sand", "rain": 999999})
    slipped.withdraw([4, 5])
    clean.learn([0, 1, 2], [1, 2, 0])
    pd.testing.assert_frame_equal(
        *(each.log.drop(columns="chosen_at") for each in (slipped, clean))
    )
    for agent in slipped, other, jb.Agent.open(tmp_path / "log.db"):
        assert_alike(agent, clean)
    with contextlib.closing(sqlite3.connect(tmp_path / "log.db")) as file:
        kept = file.execute("SELECT reward FROM events WHERE id = 1 AND kind != 'choice'")
        assert kept.fetchall() == [(-999,), (7,), (2,)]
    for call, message in (
        (lambda: slipped.correct(3, 1), "no reward"),
        (lambda: slipped.learn(5, 1), "withdrawn"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_a_reward_that_would_stop_the_policy_for_good_is_refused():
    agent = jb.Agent(jb.ConvexLinUCB(jb.losses.Entropic(-1), kappa=1), ARMS)
    for _ in range(6):
        agent.learn(agent.choose().id, 1.0)
    with pytest.raises(ValueError, match="could no longer choose"):
        agent.learn(agent.choose().id, -999)
    with pytest.raises(ValueError, match="could no longer choose"):
        agent.correct(0, -999)
    assert len(agent.choose(2)) == 2


@pytest.mark.filterwarnings("ignore:The policy cannot be trusted")
def test_one_reward_out_of_range_in_the_log_lets_no_other_in(tmp_path):
    with jb.Agent(jb.UCB(reward_range=(0, 9)), ARMS, tmp_path / "log.db", horizon=1000) as wide:
        wide.learn(wide.choose(4).id[:2], [5, 6])
    agent = jb.Agent.open(tmp_path / "log.db", jb.UCB())
    for call, id in (agent.learn, 2), (agent.correct, 0):
        with pytest.raises(ValueError, match="outside reward_range"):
            call(id, 7)
        call(id, 1)
    assert agent.log.reward[:3].tolist() == [1, 6, 1]


def test_predict_gives_the_ridge_fit_of_each_context_and_logs_nothing():
    agent, rng = jb.Agent(LINUCB, ARMS), np.random.default_rng(0)
    days = pd.DataFrame({"soil": ["clay", "sand"] * 150, "rain": rng.random(300)}, range(5, 305))
    assert agent.predict(days).isna().all(axis=None)
    past = days[:40].assign(arm=rng.choice(ARMS, 40), y=rng.random(40))
    agent.learn_from(past, arm="arm", reward="y", context=["soil", "rain"])
    x = np.c_[days.soil == "clay", days.soil == "sand", days.rain, np.ones(300)]
    for arm, found in agent.predict(days).items():
        rows, y = x[:40][past.arm == arm], past.y[past.arm == arm]
        expected = x @ np.linalg.solve(rows.T @ rows + 2 * np.eye(4), rows.T @ y)
        pd.testing.assert_series_equal(found, pd.Series(expected, days.index, name=arm))
    assert len(agent.log) == 40


def test_a_floor_is_kept_and_logged_with_its_batches(tmp_path):
    agent = plain(tmp_path / "log.db", least_probability=0.2)
    agent.learn_from(pd.DataFrame({"arm": ARMS * 200, "y": [1, 0] * 200}), arm="arm", reward="y")
    chosen = jb.Agent.open(tmp_path / "log.db").choose(300)
    np.testing.assert_allclose(chosen.probability, np.where(chosen.arm == "a", 0.8, 0.2))
    assert stats.binomtest(int((chosen.arm == "b").sum()), 300, 0.2).pvalue > 0.001
    assert jb.Agent.open(tmp_path / "log.db", least_probability=0).choose().probability[0] == 1
    assert agent.log.batch.value_counts(sort=False).to_dict() == {0: 400, 1: 300, 2: 1}
    with pytest.raises(ValueError, match="from 0 to 1/3"):
        plain(least_probability=0.5).add_arm("c")


def test_contexts_are_read_as_supervised_reads_them(tmp_path):
    agent = jb.Agent(LINUCB, ARMS, tmp_path / "log.db")
    past = pd.DataFrame({"soil": pd.Categorical([1, 2, 3] * 8), "arm": "a ", "y": [0, 1, 0] * 8})
    agent.learn_from(past, arm="arm", reward="y", context="soil")
    agent = jb.Agent.open(tmp_path / "log.db")
    assert agent.estimates({"soil": 2}).fitted["a"] > 0.8 > 0.1 > agent.predict(past[["soil"]]).a[2]
    assert agent.log.soil.dtype == past.soil.dtype
    with pytest.raises(ValueError, match="has been a number, but is now '2'"):
        agent.predict({"soil": "2"})
    gaps = pd.DataFrame({"soil": pd.Categorical([None, 1, 2]), "sky": [None, "sun", None]})
    (agent := jb.Agent(jb.UCB(), ARMS)).choose(context=gaps)
    agent.choose(context={"soil": 2, "sky": "rain"})
    assert agent.log.soil.tolist()[1:] == [1, 2, 2]

    agent = jb.Agent(LINUCB, ARMS)
    agent.learn(agent.choose(context=soils("sand ", "clay")).id, [1, 0])
    spelt = agent.predict(soils("sand", "sand ").assign(rain=0))
    assert spelt.iloc[0].tolist() == spelt.iloc[1].tolist()
    with pytest.warns(UserWarning, match="only in case"):
        agent.predict(soils("Sand"))
    with pytest.warns(UserWarning, match="mostly numbers, but as text"):
        jb.Agent(LINUCB, ARMS).predict(soils("1,5", "2,5"))


def test_a_log_of_format_1_is_migrated_whole_by_its_first_change(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "log.db")) as file:
        file.executescript((ROOT / "tests" / "format2" / "agent.sql").read_text())
    before, agent = path.read_bytes(), jb.Agent.open(path)
    log = agent.log
    assert log.batch.tolist() == [0, 0, 1]
    assert path.read_bytes() == before
    agent.correct(1, 9)
    pd.testing.assert_frame_equal(jb.Agent.open(path).log, log.assign(reward=[3, 9, np.nan]))
    with pytest.warns(UserWarning, match="has read it as a number"):  # As codes were in format 1.
        agent.choose(context=soils("clay").astype({"rain": "category"}))
    agent.withdraw(0)
    assert agent.log.id.tolist() == [1, 2, 3]


def test_no_cut_or_flipped_bit_gives_wrong_rows(tmp_path):
    with plain(path := tmp_path / "log.db") as agent:
        agent.learn(agent.choose(200).id, np.random.default_rng(0).random(200))
        log, whole = agent.log, path.read_bytes()
    for cut in [1, 582, 4096, *range(97, len(whole), 1009)]:
        path.write_bytes(whole[:-cut])
        with pytest.raises(ValueError, match="damaged"):
            jb.Agent.open(path).log  # noqa: B018
    for place in range(3 * 4096, len(whole), 211):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with contextlib.suppress(ValueError, OSError):
            pd.testing.assert_frame_equal(jb.Agent.open(path).log, log)


@pytest.mark.parametrize("put_back", [shutil.copyfile, os.replace])
def test_a_backup_that_replaces_an_open_log_is_refused(tmp_path, put_back):
    agent = plain(tmp_path / "log.db")
    agent.choose(2)
    shutil.copyfile(tmp_path / "log.db", tmp_path / "backup.db")
    agent.choose(2)
    put_back(tmp_path / "backup.db", tmp_path / "log.db")
    assert jb.Agent.open(tmp_path / "log.db").choose(3).id.tolist() == [2, 3, 4]
    for _ in range(2):
        with pytest.raises(ValueError, match="replaced"):
            agent.learn(3, 1)


def test_an_unfinished_reader_makes_a_call_fail_and_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_FOR_READERS", 0.05)
    agent = plain(tmp_path / "log.db")
    agent.choose(3)
    with contextlib.closing(sqlite3.connect(tmp_path / "log.db")) as reader:
        (rows := reader.execute("SELECT * FROM events")).fetchone()
        with pytest.raises(OSError, match="another program holds"):
            agent.choose()
        rows.close()
    assert agent.choose().id.tolist() == [3]
