# Runs the task file gpu-tests.yaml on every push to the default branch, with no stored key. Add it to .gitlab-ci.yml.
# An admin first runs this, with --issuer URL for a GitLab of your own:
#   skyless trust create gpu-tests --source gitlab --repo-id N --ref main
gpu-tests:
  image: python:3.12
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  interruptible: true # a newer push cancels this pipeline, and with it the job
  timeout: 2h # which is also how long the ID token lasts
  id_tokens:
    SKYLESS_ID_TOKEN:
      aud: $SKYLESS_ENDPOINT
  variables:
    # Change these two: what `skyless api info` shows, and a commit in your copy of Skyless, which is not on PyPI.
    SKYLESS_ENDPOINT: https://skyless.example.com
    SKYLESS_PACKAGE: git+https://git.example.com/skyless.git@COMMIT
    JOB_NAME: gpu-tests-$CI_JOB_ID
    RUNNER_SCRIPT_TIMEOUT: 110m # short of the timeout, after which after_script would not run
  script:
    - pip install "$SKYLESS_PACKAGE"
    # A runner may signal only the shell, so `exec` puts Skyless in its place. Keep this line last.
    - exec skyless jobs launch -y --cancel-on-exit -n "$JOB_NAME" gpu-tests.yaml
  after_script:
    # In case the script was killed. It does nothing once the job has ended.
    - skyless jobs cancel -y -n "$JOB_NAME"
