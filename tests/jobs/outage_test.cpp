// A PostgreSQL server whose disk or network fails. Each test has its own, in its own namespaces.

#include "fixture.hpp"

namespace weir::jobs {
namespace {

/// Runs `script` in the test's directory, with a server whose files are on the small tmpfs `disk`.
/// It can use `weir`, `postgres VERB`, `wait_until COMMAND...`, the URL `$store` and weir.toml.
test::ProcessResult run_with_private_server(const std::string& script) {
  const std::string prelude = R"sh(
      set -e; cd "$WEIR_DIR"; PATH=$(dirname "$1"):$PATH:/usr/sbin; control=$2
      postgres() { "$control" $1 "$PWD/server" "$PWD/disk"; }
      wait_until() { until "$@"; do sleep 0.02; done; }
      mkdir disk; mount -t tmpfs -o size=100m tmpfs disk
      postgres start; trap 'postgres stop' EXIT
      store="postgres://weir@:5432/postgres?host=$(readlink server)"
      configure() { printf '%s\n' "store = '$1'" '[[consumer]]' "type = 'a'" "command = ['sh']"; }
      configure "$store" >weir.toml
  )sh";
  // As a user other than root, which PostgreSQL refuses, but one that may mount.
  test::Child shell =
      test::Child::spawn({"unshare", "--map-user=1", "--map-group=1", "--keep-caps", "--net",
                          "--ipc", "--pid", "--mount-proc", "--kill-child", "sh", "-c",
                          prelude + script, "sh", WEIR_COMMAND, WEIR_POSTGRES_SCRIPT});
  EXPECT_TRUE(wait_until([&] { return !shell.running(); }, 100s))
      << shell.out() << shell.err() << test::read_file(get_temp_path("log"));
  shell.kill();
  return shell.finish();
}

TEST(Postgres, FullDiskIsAClearErrorAndWorkResumesAfterIt) {
  const test::ProcessResult result = run_with_private_server(R"(
      weir jobs enqueue a 'cat /dev/zero >disk/filler; head -c 99999 /dev/urandom' --store "$store"
      weir run weir.toml 2>log &
      wait_until grep -qs 'No space left' log
      head -c 99999 /dev/urandom | weir jobs enqueue b --store "$store" || echo "status $?"
      rm disk/filler
      weir jobs wait 1 --store "$store" | wc -c
      weir jobs list --json --store "$store" | grep -ao '"attempt":[0-9]*')");
  EXPECT_EQ(result.out, "1\nstatus 1\n99999\n\"attempt\":1\n") << result.err;
  EXPECT_THAT(result.err, HasSubstr("No space left on device"));
}

TEST(Postgres, AbortWithAnUnstoredResultIsLoggedAndFails) {
  const test::ProcessResult result = run_with_private_server(R"(
      weir jobs enqueue a 'touch started; until test -e go; do sleep 0.01; done' --store "$store"
      weir run weir.toml 2>log & run=$!
      wait_until test -e started
      postgres stop; trap - EXIT; touch go
      kill $run; wait_until grep -q 'results are waiting for the store' log
      kill $run; wait $run || echo "status $?"
      tail -n 1 log)");
  EXPECT_EQ(result.out,
            "1\nstatus 1\nweir: stopped with 1 result unstored, so that job will run again\n")
      << result.err;
}

// With the link down, no packet reports the disconnection, so only TCP keepalives can detect it.
TEST(Postgres, PartitionedHostIsTakenOverAndStopsItsStaleJobOnReconnect) {
  const test::ProcessResult result = run_with_private_server(R"sh(
      ip link set lo up
      echo "listen_addresses = '127.0.0.1'" >>server/data/postgresql.conf; postgres restart
      configure postgres://weir@127.0.0.1:5432/postgres >remote.toml
      weir jobs enqueue a --store "$store" \
        'touch started; test $WEIR_JOB_ATTEMPT = 1 && sleep 1000; echo attempt $WEIR_JOB_ATTEMPT'
      weir run remote.toml 2>log &
      wait_until test -e started
      ip link set lo down
      weir run weir.toml & run=$!
      weir jobs wait 1 --store "$store"
      kill $run; wait $run
      wait_until grep -q retrying log
      ip link set lo up
      weir jobs wait "$(weir jobs enqueue a 'echo rejoined' --store "$store")" --store "$store"
      weir jobs wait 1 --store "$store")sh");
  EXPECT_EQ(result.out, "1\nattempt 2\nrejoined\nattempt 2\n") << result.err;
  EXPECT_THAT(result.err, HasSubstr("took over from a dead processor"));
}

}  // namespace
}  // namespace weir::jobs
