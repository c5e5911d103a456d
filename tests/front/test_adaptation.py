import pickle
import warnings

import numpy as np
import ot
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_checks

import dask_screenkhorn as ds
from dask_screenkhorn import adaptation
from dask_screenkhorn.adaptation.estimators import ScreenkhornTransport, SinkhornTransport

from .. import reference
from ..support import tiles

ESTIMATORS = [SinkhornTransport, ScreenkhornTransport]
rng = np.random.default_rng(0)
CENTRES = np.array([[-1.0, -1], [-1, 1], [1, 0]])
ys, yt = rng.integers(3, size=60), rng.integers(3, size=47)
Xs, Xt = rng.normal(CENTRES[ys], 0.5), rng.normal(1.5 * CENTRES[yt] + 0.5, 0.5)


@pytest.fixture(scope="module")
def pair():
    """Our estimator and POT's, fitted alike."""
    theirs = ot.da.SinkhornTransport(reg_e=0.5, out_of_sample_map="ferradans", tol=1e-12)
    ours = SinkhornTransport(0.5, out_of_sample_map="ferradans", tol=1e-9)
    return ours.fit(Xs, ys, Xt), theirs.fit(Xs=Xs, Xt=Xt)


@pytest.mark.parametrize(
    ("reg_e", "reg_cl", "norm"), [(0.1, 0.1, "max"), (1, 2, None), (0.3, 0.2, "log")]
)
def test_class_penalty_matches_pot(reg_e, reg_cl, norm):
    theirs = ot.da.SinkhornLpl1Transport(reg_e, reg_cl, max_inner_iter=100_000, norm=norm)
    expected = theirs.fit(Xs=Xs, ys=ys, Xt=Xt).transform(Xs=Xs)
    found = SinkhornTransport(reg_e, reg_cl, norm=norm, tol=1e-7).fit_transform(Xs, ys, Xt)
    unpenalised = SinkhornTransport(reg_e, norm=norm).fit_transform(Xs, ys, Xt)
    assert_allclose(found, expected, atol=1e-3, rtol=0)
    assert np.abs(unpenalised - expected).max() > 0.1


@pytest.mark.parametrize(
    ("scheduler", "dtype"),
    [("threads", np.float32), ("cluster", np.float64)],
    indirect=["scheduler"],
)
def test_class_penalty_on_ragged_tiles(scheduler, dtype):
    theirs = ot.da.SinkhornLpl1Transport(0.1, 0.1, 3, max_inner_iter=100_000, norm="max")
    expected = theirs.fit(Xs=Xs, ys=ys, Xt=Xt).transform(Xs=Xs)
    ours = SinkhornTransport(0.1, 0.1, norm="max", tol=1e-5, n_rounds=3)
    with tiles(500):
        found = ours.fit_transform(Xs.astype(dtype), ys, Xt.astype(dtype))
    assert_allclose(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("norm", [None, "max", "median", "log", "loglog"])
def test_norms_and_metrics_match_pot(norm, metric):
    theirs = ot.da.SinkhornTransport(reg_e=0.3, metric=metric, norm=norm, tol=1e-12)
    ours = SinkhornTransport(0.3, metric=metric, norm=norm, tol=1e-9).fit(Xs=Xs, Xt=Xt)
    assert reference.l1(ours.coupling_, theirs.fit(Xs=Xs, Xt=Xt).coupling_) < 1e-7


def test_mean_norm_which_pot_lacks():
    M, ours = cdist(Xs, Xt, "sqeuclidean"), SinkhornTransport(0.3, norm="mean", tol=1e-9)
    expected = reference.sinkhorn(ot.unif(len(Xs)), ot.unif(len(Xt)), M / M.mean(), 0.3)
    assert reference.l1(ours.fit(Xs=Xs, Xt=Xt).coupling_, expected) < 1e-7


@pytest.mark.parametrize("new", [False, True])
def test_maps_match_pot(pair, new):
    ours, theirs = pair
    sources, targets = (1.1 * Xs[:20] + 0.1, Xt[:1] - 0.2) if new else (Xs, Xt)
    assert_allclose(ours.transform(sources), theirs.transform(Xs=sources), atol=1e-6)
    assert_allclose(
        ours.inverse_transform(targets), theirs.inverse_transform(Xt=targets), atol=1e-6
    )


def test_labels_match_pot(pair):
    ours, theirs = pair
    assert_allclose(ours.transform_labels(), theirs.transform_labels(ys), atol=1e-6)
    assert_allclose(ours.transform_labels(ys % 2), theirs.transform_labels(ys % 2), atol=1e-6)
    assert_allclose(
        ours.inverse_transform_labels(yt), theirs.inverse_transform_labels(yt), atol=1e-6
    )


def test_string_labels_come_in_sorted_order():
    names = np.array(["owl", "cat", "ant"])
    named = SinkhornTransport(1, 1, tol=1e-8, n_rounds=3).fit(Xs, names[ys].tolist(), Xt)
    numbered = clone(named).fit(Xs, ys, Xt)
    assert_array_equal(named.classes_, ["ant", "cat", "owl"])
    assert_allclose(named.transform_labels(), numbered.transform_labels()[:, ::-1], atol=1e-6)


def test_unsigned_points_do_not_wrap_around():
    X, Y, new = np.random.default_rng(1).integers(256, size=(3, 30, 3), dtype=np.uint8)
    found = SinkhornTransport(0.1, norm="max").fit(Xs=X, Xt=Y).transform(new)
    expected = SinkhornTransport(0.1, norm="max").fit(Xs=X * 1.0, Xt=Y * 1.0).transform(new * 1.0)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("reg_cl", "budgets"), [(0, (20, 30)), (0.02, (20, 30)), (0.5, (6, 47))])
def test_screenkhorn_matches_dense_rounds(reg_cl, budgets):
    M = cdist(Xs, Xt, "sqeuclidean")
    M, penalty = M / M.max(), 0
    for _ in range(4):
        plan = reference.screenkhorn(ot.unif(60), ot.unif(47), M + penalty, 0.2, *budgets).plan
        penalty = reg_cl * 0.5 / np.sqrt((ys[:, None] == ys) @ plan + 1e-3)
    ours = ScreenkhornTransport(
        0.2, reg_cl, ns_budget=budgets[0], nt_budget=budgets[1], norm="max", tol=1e-8, n_rounds=4
    ).fit(Xs, ys, Xt)
    assert reference.l1(ours.coupling_, plan) < 1e-5
    assert_allclose(ours.transform(Xs), plan @ Xt / plan.sum(1, keepdims=True), atol=1e-5)


def test_only_the_last_round_warns_of_its_accuracy():
    with warnings.catch_warnings(record=True, action="always") as caught:
        ScreenkhornTransport(0.02, 0.1, ns_budget=0.5, norm="max", n_rounds=3).fit(Xs, ys, Xt)
    assert [warning.category for warning in caught] == [ds.AccuracyWarning]


@pytest.mark.parametrize("reg_cl", [0, 0.1])
def test_screenkhorn_with_no_budget_is_a_transport(reg_cl):
    M = cdist(Xs, Xt, "sqeuclidean")
    M, penalty = M / M.max(), 0
    for _ in range(3):
        plan = reference.sinkhorn(ot.unif(60), ot.unif(47), M + penalty, 0.02)
        penalty = reg_cl * 0.5 / np.sqrt((ys[:, None] == ys) @ plan + 1e-3)
    ours = ScreenkhornTransport(0.02, reg_cl, norm="max", tol=1e-9, n_rounds=3).fit(Xs, ys, Xt)
    assert reference.l1(ours.coupling_, plan) < 1e-6


@pytest.mark.parametrize("name", adaptation.__all__)
def test_new_points_take_the_continuous_map_by_default(name):
    fitted, new = getattr(adaptation, name)(0.5).fit(Xs, ys, Xt), Xs[:9] + 0.3
    moved = cdist(new, Xt, "sqeuclidean") - cdist(Xs[:9], Xt, "sqeuclidean")
    rows = fitted.coupling_[:9].compute() * np.exp(-moved / 0.5)
    assert_allclose(fitted.transform(new), rows @ Xt / rows.sum(1, keepdims=True))


def test_degrees_need_a_metric():
    places = pd.DataFrame(Xs, columns=["lat", "lon"])
    with pytest.raises(ValueError, match="haversine.*sqeuclidean"):
        SinkhornTransport().fit(places, Xt=Xt)
    found = SinkhornTransport(metric="sqeuclidean").fit_transform(places, Xt=Xt)
    assert_allclose(found, SinkhornTransport().fit_transform(Xs, Xt=Xt))


def moving(**parameters):
    return Pipeline([("move", SinkhornTransport(tol=1e-9, **parameters)), ("fit", Ridge())])


@pytest.mark.parametrize("routing", [False, True])
def test_every_fold_sees_all_the_targets_of_the_constructor(routing):
    X, y, folds = Xs[:47], ys[:47], KFold(2)
    with sklearn.config_context(enable_metadata_routing=routing):
        found = cross_validate(moving(Xt=Xt), X, y, cv=folds, return_estimator=True)
    for pipeline, (train, _) in zip(found["estimator"], folds.split(X), strict=True):
        M = cdist(X[train], Xt, "sqeuclidean")
        expected = reference.sinkhorn(ot.unif(len(train)), ot.unif(47), M, 1.0)
        assert reference.l1(pipeline["move"].coupling_, expected) < 1e-7


def test_targets_that_scikit_learn_has_split_are_refused():
    X, y = Xs[:47], ys[:47]
    for validate in (
        lambda T: cross_validate(moving(), X, y, cv=2, params={"move__Xt": T}),
        lambda T: cross_val_predict(moving(), X, y, cv=2, params={"move__Xt": T}),
        lambda T: GridSearchCV(moving(), {"move__reg_e": [1]}, cv=2).fit(X, y, move__Xt=T),
    ):
        with pytest.raises(ValueError, match=r"SinkhornTransport\(Xt=...\)"):
            validate(Xt)
        validate(Xt[:40])
    assert clone(moving()).fit(X, y, move__Xt=Xt)["move"].coupling_.shape == (47, 47)


def test_target_labels_may_be_given_to_the_constructor():
    known = np.where(np.arange(47) % 4, -1, yt)
    shares = SinkhornTransport(30.0, Xt=Xt, yt=known).fit(Xs, ys).transform_labels()
    assert_allclose(shares[::4], np.eye(3)[yt[::4]])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_scikit_learn_protocol(estimator):
    given = {"reg_e": 2, "reg_cl": 0.1, "metric": "euclidean", "norm": "log", "n_rounds": 2}
    fitted = estimator(**given).fit(Xs, ys, Xt)
    copy = clone(fitted)
    assert copy.get_params() == fitted.get_params()
    assert given.items() <= copy.get_params().items()
    assert not hasattr(copy, "coupling_")
    with pytest.raises(NotFittedError):
        copy.transform(Xs)
    assert copy.set_params(reg_e=3).fit(Xs, ys, Xt).solution_.reg == 3
    assert_allclose(pickle.loads(pickle.dumps(fitted)).transform(Xs), fitted.transform(Xs))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("parameters", "data", "message"),
    [
        ({}, {"Xt": None}, "both Xs and Xt"),
        ({"Xt": Xt}, {}, "not to both"),
        ({}, {"yt": yt + 1}, "yt has the class 3"),
        ({"out_of_sample_map": "near"}, {}, "continuous or ferradans"),
        ({}, {"ys": ys[1:]}, "ys must hold 60 labels"),
        ({}, {"Xt": Xt[:, :1]}, "same number of columns"),
        ({"norm": "sum"}, {}, "norm is"),
        ({"metric": "nearness"}, {}, "metric must be"),
        ({"reg_e": 0}, {}, "reg_e must be"),
        ({"reg_cl": -1}, {"ys": None}, "reg_cl must be"),
        ({"reg_cl": 1}, {"ys": None}, "needs the source labels"),
        ({"n_rounds": 0}, {}, "n_rounds must be"),
    ],
)
def test_fit_refuses(estimator, parameters, data, message):
    with pytest.raises(ValueError, match=message):
        estimator(**parameters).fit(**{"Xs": Xs, "ys": ys, "Xt": Xt, **data})


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("transform", None, "as Xs"),
        ("transform", np.ones((4, 3)), "fit saw 2 features"),
        ("transform", np.ones((0, 2)), "Xs"),
        ("inverse_transform", np.full((4, 2), np.nan), "Xt"),
        ("transform_labels", None, "pass ys"),
        ("inverse_transform_labels", ys, "yt must hold 47 labels"),
    ],
)
def test_maps_refuse(method, argument, message):
    fitted = SinkhornTransport().fit(Xs=Xs, Xt=Xt)
    with pytest.raises(ValueError, match=message):
        getattr(fitted, method)(argument)


def test_columns_and_classes_go_by_name():
    source = pd.DataFrame(Xs, 100 + np.arange(60), ["u", "v"])
    target = pd.DataFrame(Xt, columns=["u", "v"])[["v", "u"]]
    plain = SinkhornTransport(1, 0.5, n_rounds=2).fit(Xs, ys, Xt)
    named = clone(plain).fit(source, pd.Series(ys, source.index)[::-1], target)
    assert_allclose(named.transform(Xs=source[["v", "u"]] + 1), plain.transform(Xs + 1))
    assert_allclose(named.transform(Xs), plain.transform(Xs))
    assert_allclose(named.inverse_transform(target), plain.inverse_transform(Xt))
    with pytest.raises(ValueError, match=r"fit saw \['u', 'v'\]"):
        named.transform(source.rename(columns={"v": "w"}))
    with pytest.raises(ValueError, match="name those of Xt"):
        named.inverse_transform(Xt)
    assert named.feature_names_in_.tolist() == ["u", "v"]
    assert not hasattr(named.fit(Xs, ys, Xt), "feature_names_in_")


def test_places_are_averaged_and_moved_on_the_sphere():
    fitted = SinkhornTransport(100, metric="haversine", out_of_sample_map="ferradans")
    fitted.fit([[0, 180]], Xt=[[0, 179], [0, -179]])
    assert_allclose(abs(fitted.transform([[0, 180]])), [[0, 180]], atol=1e-9)
    source = pd.DataFrame({"lon": [179.0, -90], "lat": 0.0})
    fitted.fit(source, Xt=pd.DataFrame({"lat": 0.0, "lon": [-177, -80]}))
    assert_allclose(fitted.transform(source), [[-177, 0], [-80, 0]], atol=1e-6)
    assert_allclose(fitted.transform([[-179, 5]]), [[-175, 5]], atol=1e-6)
    back = fitted.inverse_transform(pd.DataFrame({"latitude": [5], "longitude": [-175]}))
    assert_allclose(back, [[-179, 5]], atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1.0, np.nan], r"ys\[1\] is missing"),
        (np.ma.array([1, 2], mask=[0, 1]), r"ys\[1\] is missing"),
        (["a", None], r"ys\[1\] is missing"),
        (["a", np.nan], r"ys\[1\] is missing"),
        (pd.Series(["a", None], dtype="string"), r"ys\[1\] is missing"),
        (pd.Series(["a", None], dtype="category"), r"ys\[1\] is missing"),
        (pd.Series(["a", 1]), "ys mixes int and str"),
    ],
)
def test_labels_that_are_no_classes(labels, message):
    with pytest.raises(ValueError, match=message):
        SinkhornTransport().fit(Xs[:2], labels, Xt)


def test_in_a_pipeline_with_regression_targets():
    source = pd.DataFrame(np.tile(Xs, (50, 1)), columns=["u", "v"]).rename(lambda k: f"p{k}")
    y = np.linspace(0, 1, 3000)
    pipeline = Pipeline([("move", SinkhornTransport()), ("fit", Ridge())])
    pipeline.set_output(transform="pandas").fit(source, np.c_[y, y], move__Xt=Xt)
    moved = pipeline.fit(source, y, move__Xt=Xt)["move"].transform(Xs=source)
    assert moved.index.equals(source.index)
    assert pipeline["fit"].feature_names_in_.tolist() == ["u", "v"]
    assert len(pickle.dumps(pipeline)) < 3000**2 / 5
    with pytest.raises(ValueError, match="ys looks continuous"):
        SinkhornTransport(reg_cl=1).fit(source, y, Xt)


class WithTargets(SinkhornTransport):
    """scikit-learn's checks pass only X and y, so this makes up the targets."""

    def fit(self, X, y=None):
        shape = np.shape(X if hasattr(X, "shape") else np.asarray(X))
        return super().fit(X, y, np.eye(3, shape[1] if len(shape) > 1 else 1))

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)


NOT_APPLICABLE = {
    "check_fit1d": "a vector is points on a line",
    "check_dtype_object": "bad data raise ValueError, not TypeError",
    "check_complex_data": "refused in our own words",
    "check_estimators_empty_data_messages": "refused in our own words",
}


def test_the_checks_of_scikit_learn():
    results = estimator_checks.check_estimator(WithTargets(), on_fail=None, on_skip=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert len(results) > 40
    assert failed <= set(NOT_APPLICABLE)
    for check in (
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ):
        check("WithTargets", WithTargets())


@pytest.mark.parametrize("options", [{}, {"reg_cl": 0.1}, {"norm": "log"}])
def test_the_continuous_map_extends_the_fitted_one(options):
    ours = SinkhornTransport(0.5, **options).fit(Xs, ys, Xt)
    np.testing.assert_allclose(ours.transform(Xs[::2]), ours.transform(Xs)[::2], atol=1e-9)
    np.testing.assert_allclose(
        ours.inverse_transform(Xt[1:]), ours.inverse_transform(Xt)[1:], atol=1e-9
    )
    if not options:
        np.testing.assert_allclose(ours.transform(Xs + 0.3), ours.solution_.transform(Xs + 0.3))


@pytest.mark.parametrize("known", [None, np.where(np.arange(47) % 4, -1, yt)])
@pytest.mark.parametrize("name", ["SinkhornTransport", "UnbalancedSinkhornTransport"])
def test_unbalanced_and_semi_supervised_plans_are_pot_s(name, known):
    ours = getattr(adaptation, name)(reg_e=3.0, tol=1e-10).fit(Xs, ys, Xt, known)
    theirs = getattr(ot.da, name)(reg_e=3.0, tol=1e-13, max_iter=10**5)
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(Xs, ys, Xt, known)
    np.testing.assert_allclose(ours.coupling_.compute(), theirs.coupling_, atol=1e-9)


def test_known_target_labels_may_be_text_with_gaps():
    names = np.array(["cat", "dog", "eel"])
    known = [None if k % 4 else names[label] for k, label in enumerate(yt)]
    shares = SinkhornTransport(30.0).fit(Xs, names[ys], Xt, known).transform_labels()
    np.testing.assert_allclose(shares[::4], np.eye(3)[yt[::4]])
    assert shares[1::4].max() < 0.99


def test_target_labels_that_allow_no_plan_name_the_mend():
    with pytest.warns(ds.ConvergenceWarning) as warned:
        SinkhornTransport().fit(Xs, ys, Xt, np.zeros(47, int) - (np.arange(47) < 5))
    assert "limit_max" in str(warned[-1].message)
