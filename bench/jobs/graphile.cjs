// node graphile.cjs URL JOBS: graphile-worker's jobs/s for no-op jobs, with batching on.
const { makeWorkerUtils, runOnce, Logger } = require("graphile-worker");

async function main(connectionString, count) {
  const logger = new Logger(() => () => {});
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  for (let added = 0; added < count; added += 10000) {
    await utils.addJobs(Array.from({ length: 10000 }, () => ({ identifier: "noop", payload: {} })));
  }
  await utils.withPgClient((client) => client.query("VACUUM ANALYZE graphile_worker._private_jobs"));
  await utils.release();

  let ran = 0;
  const worker = {
    connectionString,
    concurrentJobs: 24,
    maxPoolSize: 25,
    localQueue: { size: 500 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  };
  const start = performance.now();
  await runOnce({ logger, preset: { worker }, taskList: { noop: () => void ++ran } });
  if (ran !== count) throw new Error(`${ran} of ${count} jobs ran`);
  console.log(Math.round((1000 * count) / (performance.now() - start)));
}

main(process.argv[2], Number(process.argv[3]));
