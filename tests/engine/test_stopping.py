"""Runs that finish before the horizon, and the reports on them."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from internals import in_lockstep, job_of

ENV, HORIZON, RUNS = jb.envs.Bernoulli([0.02, 0.05]), 300, 12
RECORD = "action", "reward", {"clicks": lambda state, _: state}


class UntilClicks(jb.RandomisedPolicy):
    """Plays at random until it has had enough clicks, and recommends a given arm."""

    enough: float = 5.0
    arm: float = 0.0

    def start(self, spec):
        return jnp.zeros(())

    def probabilities(self, state, features, mask):
        return mask / 2

    def learn(self, state, features, choice, reward):
        return state + reward

    def finished(self, state):
        return state >= self.enough

    def recommend(self, state, features):
        return jnp.int32(self.arm)


@pytest.fixture(scope="module")
def runs():
    policies = {"stops": UntilClicks(), "goes on": UntilClicks(1e9, 1.0)}
    with pytest.warns(UserWarning, match=f"before they finished: .*{RUNS} of goes on"):
        return jb.simulate(policies, ENV, HORIZON, RUNS, record=RECORD)


def test_a_run_is_the_start_of_one_that_goes_on_and_then_stands_still(runs):
    stopped, whole = (runs.sel(policy=name) for name in ("stops", "goes on"))
    rounds = np.minimum((whole.clicks < 5).sum("t") + 1, HORIZON)
    np.testing.assert_array_equal(stopped.rounds, rounds)
    np.testing.assert_array_equal(stopped.cut_short, whole.clicks[:, -1] < 5)
    played = stopped.t <= rounds
    for name in ("regret", "clicks"):
        np.testing.assert_array_equal(
            stopped[name], whole[name].where(played, whole[name].sel(t=rounds).drop_vars("t"))
        )
    np.testing.assert_array_equal(stopped.action, whole.action.where(played, -1))
    np.testing.assert_array_equal(stopped.reward, whole.reward.where(played))
    np.testing.assert_allclose(runs.simple_regret, [[0.03] * RUNS, [0] * RUNS], rtol=1e-6)


@pytest.mark.slow
def test_every_way_of_playing_gives_the_same(runs):
    expected = runs.sel(policy="stops")
    thinned = jb.simulate(UntilClicks(), ENV, 10**9, RUNS, every=[7, 100, 300], record=RECORD)
    for name in ("regret", "action", "reward", "clicks"):
        np.testing.assert_array_equal(thinned[name][0, :, :3], expected[name].sel(t=[7, 100, 300]))
    together = in_lockstep(job_of(UntilClicks(), ENV, 10**9, every=[7, 100, 300]), range(RUNS))
    np.testing.assert_array_equal(together.ending["rounds"], thinned.rounds[0])
    np.testing.assert_array_equal(together.records["action"], thinned.action[0])
    np.testing.assert_allclose(together.records["regret"], thinned.regret[0], rtol=1e-6)

    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(RUNS))
    rolled = jax.vmap(lambda key: jb.rollout(UntilClicks(), ENV, key, HORIZON))(keys)
    assert len(rolled) == 7
    for name in ("action", "reward", "rounds", "recommended", "cut_short"):
        np.testing.assert_array_equal(getattr(rolled._replace(state=0), name), expected[name])


def test_the_report_counts_wrong_answers_and_gives_no_mean_of_runs_that_were_cut_short(runs):
    finished = runs.isel(run=~runs.cut_short[0].values)
    table, count = jb.stopping_summary(finished.isel(t=-1)), finished.sizes["run"]
    assert table.rounds["stops"] == pytest.approx(finished.rounds[0].mean())
    assert table.rounds.isna().tolist() == [False, True]
    assert table.cut_short.tolist() == [0, count]
    exact = [stats.binomtest(wrong, count).proportion_ci() for wrong in (count, 0)]
    np.testing.assert_allclose(table[["wrong_low", "wrong_high"]], exact)
    assert jb.stopping_summary(finished, epsilon=0.03).wrong.tolist() == [0, 0]
    with pytest.warns(UserWarning, match="met the horizon before they finished"):
        jb.summary(finished, variable="rounds")
    earned = jb.reward_summary(finished)["mean"]["stops"]
    assert earned == pytest.approx((5 / finished.rounds[0]).mean())


@pytest.mark.filterwarnings("ignore:.*met the horizon", "ignore:The best point lies")
def test_any_variable_goes_in_the_tables_and_plots_and_a_sweep_keeps_it(tmp_path):
    def build(enough):
        return UntilClicks(enough), ENV

    given = build, {"enough": [1, 2, 3]}, HORIZON, RUNS
    swept = jb.sweep(*given, out=tmp_path, record=RECORD)
    assert jb.load(tmp_path).equals(swept)
    assert jb.sweep(*given, out=tmp_path, record=RECORD).equals(swept)
    np.testing.assert_allclose(
        jb.summary(swept, variable="rounds")["mean"], swept.rounds[0].mean("run")
    )
    assert jb.best_point(swept, variable="rounds").enough.item() == 1
    assert jb.held_out(swept, "enough", variable="clicks", maximise=True).enough.item() == 3
    assert "| 1.000 ± 0.000 |" in jb.regret_table(swept, format="markdown", variable="clicks")
    one = swept.sel(enough=2)
    assert jb.plot_regret(one, variable="clicks").get_ylabel() == "clicks"
    assert jb.plot_final_regret(one, variable="rounds").get_xlabel() == "rounds"
    heat = jb.plot_heatmap(swept, "enough", "policy", variable="clicks")
    np.testing.assert_array_equal(heat.images[0].get_array(), [[1, 2, 3]])
    assert jb.plot_facets(swept, "enough", variable="clicks").axes[0].get_ylabel() == "clicks"
    assert jb.plot_panels(swept, show="final", variable="rounds").axes[0].get_xlabel() == "rounds"
    plt.close("all")
    with pytest.raises(ValueError, match="variable must be one of"):
        jb.summary(swept, variable="draws")
    with pytest.raises(ValueError, match="one number for each run"):
        jb.plot_regret(one, variable="rounds")


@pytest.mark.slow
def test_a_policy_with_estimates_recommends_by_them_and_older_names_keep_their_meaning():
    class Older(jb.LinUCB):
        finished: float = 3.0

        def recommend(self, title):
            return f"read {title}"

    policies = {"linear": jb.LinUCB(), "older": Older(), "blind": jb.Uniform()}
    record = {"rounds": lambda state, _: state.theta}
    with pytest.warns(UserWarning, match="Older is ignored, since it is not a recommend"):
        found = jb.simulate(policies, jb.envs.Gaussian([0, 0.1, 0.2]), 9, 20, record=record)
    np.testing.assert_array_equal(found.recommended[0], found.rounds[0, :, -1].values.argmax(-1))
    assert (found.recommended[1:] == -1).all()
    assert (found.regret[0] == found.regret[1]).all()
    assert (found.rounds_ == 9).all()


@pytest.mark.slow
def test_a_gradient_counts_only_the_rounds_played_and_is_refused_in_the_stopping_rule():
    def earned(enough):
        return jb.objective(UntilClicks(enough), ENV, jax.random.key(0), 2000, 4, of="reward")

    assert earned(2.0) == 2
    with pytest.raises(ValueError, match="finishes jumps"):
        jax.grad(earned)(2.0)
