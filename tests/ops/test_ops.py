import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, TWO, UNIT

from matinee.networks.actor_critic import ActorCritic
from matinee.networks.layers import Architecture, Linear, relu, uniform
from matinee.networks.normalizers import Normalizers
from matinee.ops.distributions import Categorical, Gaussian, SquashedGaussian, log_tanh_slope
from matinee.ops.natural_gradient import conjugate_gradient, fisher_product, line_search, natural_step
from matinee.ops.projection import categorical_target, project
from matinee.ops.reward_offset import RewardOffset
from matinee.ops.shuffle import minibatch_indices, permutations
from matinee.ops.statistics import RunningMoments, explained_variance, extremes
from matinee.replay.sum_tree import SumTree
from matinee.spaces import Spaces

SEEDS = st.integers(0, 2**32 - 1)
KEY = jax.random.key(0)


def everything(rows):
    return jnp.ones(len(rows), bool)


@given(SEEDS)
def test_running_moments_match_those_of_all_valid_rows(seed):
    rng = np.random.default_rng(seed)
    rows, valid = rng.normal(50, 3, (4, 6, 2)).astype(np.float32), rng.random((4, 6)) < 0.7
    moments = RunningMoments.empty((2,))
    for batch in zip(rows, valid, strict=True):
        moments = jax.jit(RunningMoments.update)(moments, *batch)
    assert_allclose(moments.mean, rows[valid].mean(0), rtol=1e-5)
    assert_allclose(moments.std**2, rows[valid].var(0), rtol=1e-3)
    assert moments.size.tolist() == [valid.sum()] * 2


def test_running_moments_do_not_cancel():
    rows = jnp.array([10000.0, 10001.0, 10002.0])
    assert_allclose(RunningMoments.empty(()).update(rows, everything(rows)).std, 0.8165, atol=1e-4)


@pytest.mark.parametrize("count", [2**31 - 1, 2**32 - 1])
def test_the_count_never_overflows(count):
    ones = RunningMoments.empty(()).update(jnp.ones(3), everything("abc"))._replace(size=jnp.float32(count))
    moments = ones.update(jnp.full(2**12, 2.0), jnp.ones(2**12, bool))
    assert_allclose(moments.size, count + 2**12, rtol=1e-7)
    assert_allclose(moments.mean - 1, 2**12 / count, rtol=0.1)


@pytest.mark.parametrize(
    ("rows", "expected"), [([1800.1] * 3, [0, 0, 0]), ([1e-9, 2e-9, 3e-9], [-1.2247, 0, 1.2247])]
)
def test_constant_and_tiny_features_normalize(rows, expected):
    obs = (jnp.array(rows)[:, None],)
    normalizers = Normalizers.empty(Spaces(LINE, TWO), True, True)
    for _ in range(3):
        normalizers = normalizers.with_observations(obs, everything(rows))
    assert_allclose(normalizers.features(obs)[:, 0], expected, atol=1e-4)


def test_explained_variance():
    targets = jnp.array([1.0, 2.0, 3.0])
    scores = [explained_variance(guess, targets) for guess in (targets, 0 * targets, -targets)]
    assert_allclose(scores, [1, 0, -3], atol=1e-6)
    assert explained_variance(targets, jnp.ones(3)) == 0


@pytest.mark.parametrize("size", [1, 2, 65, 4096])
def test_shuffles_are_permutations(size):
    assert_array_equal(np.sort(permutations(KEY, 3, size)), np.tile(np.arange(size), (3, 1)))


def test_shuffles_are_uniform_and_split_neighbours():
    orders = np.array(permutations(KEY, 20_000, 12))
    counts = (orders[:, :, None] == np.arange(12)).mean(0)
    assert_allclose(counts, 1 / 12, atol=0.01)
    assert_allclose((np.abs(orders[:, 0].astype(int) - orders[:, 1]) == 1).mean(), 2 / 12, atol=0.015)


def test_a_short_last_minibatch_is_filled():
    indices = np.array(minibatch_indices(KEY, 65, 64, 2))
    assert indices.shape == (4, 64)
    assert set(indices[:2].ravel()) == set(indices[2:].ravel()) == set(range(65))


def test_categorical_samples_follow_their_probabilities():
    samples = Categorical(jnp.log(jnp.array([0.1, 0.2, 0.7]))).sample(jax.random.gumbel(KEY, (20_000, 3)))
    assert_allclose(np.bincount(samples) / 20_000, [0.1, 0.2, 0.7], atol=0.01)


def test_categorical_kl():
    kl = Categorical(jnp.zeros(2)).kl(Categorical(jnp.log(jnp.array([0.25, 0.75]))))
    assert_allclose(kl, 0.5 * np.log(4 / 3), rtol=1e-5)


def test_a_saturated_tanh_keeps_its_log_probability():
    assert_allclose(log_tanh_slope(jnp.array([20.0, -20.0, 0.0])), [-38.6137, -38.6137, 0], atol=1e-4)

    def log_prob(mean):
        return SquashedGaussian(Gaussian(mean, jnp.zeros(1))).sample_with_log_prob(jnp.zeros(1))[1]

    value, gradient = jax.value_and_grad(log_prob)(jnp.array([20.0]))
    assert_allclose([value, gradient[0]], [38.6137 - 0.9189, 2], atol=1e-3)


def test_the_squashed_density_integrates_to_one():
    policy = SquashedGaussian(Gaussian(jnp.array([0.3]), jnp.array([-0.5])))
    actions, log_probs = policy.sample_with_log_prob(jnp.linspace(-5, 5, 2001)[:, None])
    assert_allclose(np.trapezoid(np.exp(log_probs), actions[:, 0]), 1, atol=1e-3)


@pytest.mark.parametrize("outputs", [2, 40])
def test_a_layers_gradients_are_the_usual_ones(outputs):
    rng = np.random.default_rng(0)
    layer, x = Linear(rng, 5, outputs, uniform()), rng.normal(size=(3, 4, 5)).astype(np.float32)
    ours = jax.grad(lambda layer, x: jnp.sin(layer(x)).sum(), (0, 1))(layer, x)
    usual = jax.grad(lambda layer, x: jnp.sin(x @ layer.weight + layer.bias).sum(), (0, 1))(layer, x)
    assert_allclose(ravel_pytree(ours)[0], ravel_pytree(usual)[0], atol=1e-5)


def test_a_terminal_reward_on_or_beyond_an_atom_keeps_all_its_weight():
    target = categorical_target(
        jnp.array([0.0, 5, -5]), jnp.zeros(3), jnp.zeros((3, 3)), jnp.array([-1.0, 0, 1])
    )
    assert_allclose(target, [[0, 1, 0], [0, 0, 1], [1, 0, 0]], atol=1e-6)


@given(SEEDS)
def test_projection_keeps_the_mass_and_the_mean(seed):
    rng = np.random.default_rng(seed)
    atoms, values, weights = np.linspace(-2, 3, 11), rng.uniform(-2, 3, (4, 7)), rng.dirichlet(np.ones(7), 4)
    projected = jax.jit(project)(values, weights, atoms)
    assert_allclose(projected.sum(-1), 1, atol=1e-5)
    assert_allclose(projected @ atoms, (values * weights).sum(-1), atol=1e-5)


def test_the_sum_tree_draws_in_proportion_and_never_an_empty_index():
    indices, weights = jnp.array([0, 17, 300, 4999]), jnp.array([1.0, 2.0, 3.0, 4.0])
    tree = SumTree.zeros(5000).set(jnp.array([17, 18]), jnp.array([1e9, 1e9]))
    tree = tree.set(jnp.array([18]), jnp.zeros(1)).set(indices, weights)
    drawn, their_weights = tree.sample(KEY, 20_000)
    found, counts = np.unique(drawn, return_counts=True)
    assert_array_equal(found, indices)
    assert_allclose(counts / 20_000, weights / 10, atol=0.01)
    assert_array_equal(their_weights, weights[np.searchsorted(found, drawn)])


def test_sampling_cost_grows_with_the_logarithm_of_the_buffer():
    def work(size):
        tree = jax.eval_shape(lambda: SumTree.zeros(size))
        return jax.jit(lambda tree: tree.sample(KEY, 64)).lower(tree).cost_analysis()["flops"]

    assert work(2**20) < 3 * work(2**8)


@pytest.mark.parametrize("action_space", [TWO, UNIT])
def test_the_fisher_product_and_conjugate_gradient_agree_with_a_dense_solve(action_space):
    rng = np.random.default_rng(0)
    actor = ActorCritic(rng, Spaces(LINE, action_space), Architecture("actor_critic", (4,), "tanh")).actor
    params, unravel = ravel_pytree(actor)
    params += rng.normal(0, 0.5, params.shape)
    features, gradient = rng.normal(size=(32, 1)), jnp.array(rng.normal(size=params.shape))

    def policy_of(params):
        return unravel(params)(features)[0]

    dense = np.array(
        jax.jit(jax.hessian(lambda moved: policy_of(params).kl(policy_of(moved)).mean()))(params)
    )
    fisher = jax.jit(fisher_product(policy_of, params))
    assert_allclose(fisher(gradient), dense @ gradient, atol=1e-4)
    damped = dense + 0.1 * np.eye(len(params))
    solution = conjugate_gradient(lambda v: fisher(v) + 0.1 * v, gradient, 100)
    assert_allclose(solution, np.linalg.solve(damped, gradient), atol=2e-3)
    step = natural_step(fisher, gradient, 0.01, 0.1, 100)
    assert_allclose(step @ damped @ step / 2, 0.01, rtol=1e-3)


@pytest.mark.parametrize(("curvature", "gradient"), [(1.0, 0.0), (-1.0, 1.0), (0.0, 1.0)])
def test_a_degenerate_natural_step_is_zero(curvature, gradient):
    assert_array_equal(natural_step(lambda v: curvature * v, jnp.full(3, gradient), 0.01, 0.0, 10), 0)


@pytest.mark.parametrize(("longest", "expected"), [(2, 1), (0.3, 0.25), (0.125, 0.125), (0.1, 0)])
def test_the_line_search_takes_the_first_acceptable_step(longest, expected):
    assert line_search(lambda fraction: fraction <= longest, 0.5, 4) == expected


@pytest.mark.parametrize(
    ("rewards", "discounts", "value"),
    [
        ([99, 101, 99, 101], [0.9] * 4, 980),
        ([-99, -101, -99, -101], [0] * 4, -98),
        ([0, 2, 0, 2], [0.9] * 4, 0),
        ([10, -1, -1, -1], [0, 0.9, 0.9, 0.9], 0),
    ],
)
def test_only_a_mean_that_would_drown_the_rewards_variation_counts_as_income(rewards, discounts, value):
    income = jax.jit(RewardOffset.empty().update)(
        jnp.float32(rewards), jnp.float32(discounts), jnp.ones(4, bool)
    )
    assert_allclose(income.value, value, rtol=1e-5)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (4, 1), (16, 8), (2, 4, 3), (17, 3), (4, 9), (4, 0)])
def test_a_layer_is_a_matrix_product_at_every_size(shape):
    rng = np.random.default_rng(0)
    layer, x = Linear(rng, shape[-1], 5, uniform(1)), rng.standard_normal(shape).astype(np.float32)
    assert_allclose(jax.jit(Linear.__call__)(layer, x), x @ layer.weight, atol=1e-6)


def test_relu_passes_nan_on_and_is_flat_up_to_zero():
    assert_allclose(relu(jnp.array([-2.0, 0, 3, np.nan])), [0, 0, 3, np.nan])
    assert_allclose(jax.vmap(jax.grad(relu))(jnp.array([-2.0, 0, 3])), [0, 0, 1])


@pytest.mark.parametrize("rows", [1024, 1001])
def test_a_large_table_has_the_moments_and_extremes_of_its_counted_values(rows):
    rng = np.random.default_rng(0)
    values, counted = np.float32(rng.normal(5, 1, (rows, 100))), rng.random((rows, 100)) < 0.7
    moments, known = RunningMoments.of(jnp.asarray(values), counted), np.ma.array(values, mask=~counted)
    np.testing.assert_allclose([moments.mean, moments.std], [known.mean(0), known.std(0)], rtol=1e-5)
    np.testing.assert_array_equal(extremes(jnp.asarray(values), counted), [known.min(0), known.max(0)])
