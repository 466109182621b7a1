import pytest
from sklearn.utils import estimator_checks

import skufldl

# Tiny, degenerate inputs rightly draw warnings about convergence and dead atoms.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ESTIMATORS = [
    skufldl.SparseAutoencoder(),
    skufldl.SparseCoder(),
    skufldl.SparseCoder(n_nonzero_coefs=1, positive_code=True),
    skufldl.TopographicSparseCoder(),
    skufldl.TopographicSparseCoder(output="pooled", wrap=False, max_iter=20),
    skufldl.TopKAutoencoder(max_iter=50),
    skufldl.TopKAutoencoder(selection="batch", nested="auto", max_iter=20),
    skufldl.StackedAutoencoderClassifier(),
    skufldl.ThresholdEncoder(skufldl.SparseCoder(random_state=0)),
    skufldl.ConvolutionalFeatures(patch_size=1, pool_grid=1, image_shape=(1, -1)),
    skufldl.ConvolutionalFeatures(
        skufldl.SparseAutoencoder(3), patch_size=1, pool_grid=1, image_shape=(1, -1)
    ),
    skufldl.ConvolutionalSparseCoder(),
    skufldl.ContrastNormalizer(),
    skufldl.ZCA(),
    skufldl.SparseImputer(),
    skufldl.SparseImputer(skufldl.SparseCoder()),
    skufldl.PatchScaler(),
    skufldl.PatchExtractor(1, image_shape=(1, -1)),
]
ONE_ROW_FOR_EACH_PATCH = [
    "check_methods_sample_order_invariance",
    "check_transformer_data_not_an_array",
    "check_transformer_general",
]


def expected_failures(estimator):
    if isinstance(estimator, skufldl.PatchExtractor):
        return dict.fromkeys(ONE_ROW_FOR_EACH_PATCH, "It gives a row for each patch.")
    return {}


def lacks_its_gpu(check):
    """scikit-learn asks only whether PyTorch was built for CUDA, as PyPI's is."""
    wants_gpu = any(value == ("torch", "cuda") for value in check.keywords.values())
    return wants_gpu and not pytest.importorskip("torch").cuda.is_available()


@estimator_checks.parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=expected_failures, xfail_strict=True
)
@pytest.mark.filterwarnings("ignore:n_components=1 sizes only the default encoder")
def test_passes_common_check(estimator, check):
    if lacks_its_gpu(check):
        pytest.skip("There is no GPU.")
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_passes_feature_name_check(estimator, name):
    if expected_failures(estimator) and name.endswith("output_transform_pandas"):
        pytest.xfail("The check wants the images' index, which cannot label patches.")
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)
