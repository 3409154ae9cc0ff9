from tests.providers.conftest import aws, endpoint, fake, fake_aws, fake_gcp, gce, gcp  # noqa: F401
