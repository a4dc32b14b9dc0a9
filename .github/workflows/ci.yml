name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"] # the oldest supported, and the newest released
        target: [test, test-slow]

    # On free ports of the host: the Redis package below takes the usual one.
    services:
      mariadb:
        image: mariadb:10.11
        env:
          MARIADB_ALLOW_EMPTY_ROOT_PASSWORD: "1"
          MARIADB_DATABASE: test
        ports: [3306]
        options: >-
          --health-cmd "healthcheck.sh --connect --innodb_initialized"
          --health-interval 2s --health-retries 60
      postgres:
        image: postgres:15
        env:
          POSTGRES_HOST_AUTH_METHOD: trust
          POSTGRES_DB: test
        ports: [5432]
        options: >-
          --health-cmd "pg_isready --host 127.0.0.1"
          --health-interval 2s --health-retries 60
      redis:
        image: redis:7
        ports: [6379]
        options: >-
          --health-cmd "redis-cli ping"
          --health-interval 2s --health-retries 60

    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade tests run the released commit
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the programs that tests start
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends nginx pgbouncer redis-server wrk
          chromium --version # comes with the runner's image
      - run: .ci/run ${{ matrix.target }}
        env:
          A2A_TEST_MYSQL_URL: mysql://root@127.0.0.1:${{ job.services.mariadb.ports['3306'] }}/test
          A2A_TEST_POSTGRES_URL: postgresql://postgres@127.0.0.1:${{ job.services.postgres.ports['5432'] }}/test
          A2A_TEST_REDIS_URL: redis://127.0.0.1:${{ job.services.redis.ports['6379'] }}/0
      - run: make demo
        if: matrix.target == 'test'
