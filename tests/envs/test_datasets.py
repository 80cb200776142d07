import functools
import hashlib
import http.server
import threading

import numpy as np
import pytest

import jaxbandit as jb
from helpers import needs_data
from jaxbandit.losses import Entropic, Expectile, Mean

MADE_UP = b"year\tplot\tgrain\tstraw\n1\tP02\t9\t9\n1\tP05\t1\t9\n1\tP07\t3\t9\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The path of a made-up Broadbalk file, which the loader downloads from a loopback server."""
    path = tmp_path / "wheat.txt"
    path.write_bytes(MADE_UP)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}/wheat.txt"
        source = jb.datasets._Source(url, hashlib.sha256(MADE_UP).hexdigest())
        monkeypatch.setattr(jb.datasets, "_BROADBALK", source)
        monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("JAXBANDIT_DATA", raising=False)
        yield path
        server.shutdown()


def test_a_download_is_priced_and_cached(served):
    frame = jb.datasets.broadbalk(price=10)
    np.testing.assert_allclose(frame[["nitrogen", "profit"]], [[0, 1], [96, 2.04]])
    served.unlink()
    assert jb.datasets.broadbalk(price=10).equals(frame)


def test_a_changed_or_absent_file_is_refused(served, monkeypatch):
    served.write_bytes(MADE_UP + b"2\tP05\t1\t1\n")
    with pytest.raises(ValueError, match="SHA256"):
        jb.datasets.broadbalk(1)
    with monkeypatch.context() as local:
        local.setenv("JAXBANDIT_DATA", str(served.parent))
        with pytest.raises(ValueError, match="differs from the published file"):
            jb.datasets.broadbalk(1)
        served.unlink()
        with pytest.raises(FileNotFoundError, match=r"wheat\.txt is missing"):
            jb.datasets.broadbalk(1)
    with pytest.raises(OSError, match="set JAXBANDIT_DATA"):
        jb.datasets.broadbalk(1)


def broadbalk(loss):
    frame = jb.datasets.broadbalk(price=12)
    return jb.envs.Table.from_frame(frame, arm="nitrogen", reward="profit", loss=loss)


@needs_data
@pytest.mark.parametrize(
    ("loss", "values"),
    [
        (Mean(), [0.98122, 0.99643, 1.06570, 0.80241]),
        (Expectile(0.1), [0.71554, 0.58421, 0.56128, 0.24775]),
        (Entropic(-2), [0.88292, 0.75016, 0.71514, 0.40115]),
    ],
)
def test_broadbalk_has_the_reference_risks(loss, values):
    env = broadbalk(loss)
    assert env.arms == (0, 48, 96, 144)
    assert env.counts.tolist() == [[74] * 4]
    np.testing.assert_allclose(env.values[0], values, atol=5e-6)


@needs_data
def test_on_broadbalk_the_mean_and_the_expectile_lead_to_different_rates(fewer):
    loss, options = Expectile(0.1), {"sigma": 0.25, "reg": 0.1, "warmup": 5}
    policies = {"mean": jb.LinUCB(**options), "averse": jb.ConvexLinUCB(loss, kappa=1, **options)}
    env = broadbalk(loss)
    late = jb.simulate(policies, env, 5000, 200 // fewer, record="action").action.sel(
        t=slice(2501, None)
    )
    assert (late.sel(policy="mean") == env.arms.index(96)).mean() > 0.8
    assert (late.sel(policy="averse") == env.arms.index(0)).mean() > 0.8


def table(frame, arm, loss=Expectile(0.1), **options):  # noqa: B008
    return jb.envs.Table.from_frame(frame, arm=arm, reward="profit", loss=loss, **options)


def best(env):
    return [env.arms[arm] for arm in env.values.argmax(axis=1)]


@needs_data
def test_modern_broadbalk_has_the_reference_facts():
    frame = jb.datasets.broadbalk_modern(price=3)
    assert len(frame) == 1959
    assert sorted(set(frame["nitrogen"])) == list(range(0, 289, 48))
    assert frame["system"].nunique() == 4
    assert best(table(frame, "nitrogen", Mean())) + best(table(frame, "nitrogen")) == [288, 192]


@needs_data
def test_the_restaurant_has_the_reference_facts():
    frame = jb.datasets.restaurant()
    mean, averse = table(frame, "order", Mean()), table(frame, "order")
    assert len(frame) == 760 * 7
    assert best(mean) + best(averse) == [29, 19]
    np.testing.assert_allclose(
        [mean.values.max(), averse.values.max()], [10.7632, 6.4741], atol=5e-5
    )
    by_day = table(frame, "order", Mean(), context="weekday")
    orders = dict(zip(by_day.contexts, best(by_day), strict=True))
    assert (orders["SUN"], orders["SAT"]) == (19, 42)


@needs_data
def test_auto_bandit_has_under_a_quarter_of_uniform_regret_on_real_data(fewer):
    policies = {"auto": jb.AutoBandit(Expectile(0.1)), "uniform": jb.Uniform()}
    problems = [
        (jb.datasets.restaurant(), "order"),
        (jb.datasets.broadbalk(12), "nitrogen"),
        (jb.datasets.broadbalk_modern(3), "nitrogen"),
    ]
    for frame, arm in problems if fewer == 1 else problems[:1]:
        auto, uniform = jb.summary(jb.simulate(policies, table(frame, arm), 5000, 100 // fewer))[
            "mean"
        ]
        print(auto, uniform)
        assert auto <= uniform / 4


@needs_data
def test_seeing_the_weekday_helps(fewer):
    frame, policy = jb.datasets.restaurant(), jb.AutoBandit(Expectile(0.1))
    envs = [table(frame, "order", context="weekday", hide_context=hide) for hide in (False, True)]
    seen, hidden = (
        jb.simulate(policy, env, 5000, 30 // fewer).regret[..., -1].mean() for env in envs
    )
    print(seen.item(), hidden.item())
    assert seen <= 0.8 * hidden


def test_on_the_synthetic_crop_risk_aversion_and_sand_both_call_for_less_nitrogen():
    (clay, sand), averse = (best(jb.envs.synthetic_crop(loss)) for loss in (Mean(), Expectile(0.1)))
    assert sand < clay
    assert averse[0] < clay
    assert averse[1] < sand
