// Times one peer. A peer is an async function of the run's settings that returns:
//   call(caller)  does one operation; resolves to false if there was no work left
//   check(calls)  throws unless the stored result is right for that many operations

const { cleanUp } = require("./scratch.cjs");

const PEERS = {
  ...require("./eve.cjs"),
  ...require("./jetstream.cjs"),
  ...require("./mongodb-queue.cjs"),
  ...require("./mongoose.cjs"),
  ...require("./postgres.cjs"),
};

// Operations under way at the deadline finish and count, so that the slowest ones are not lost.
async function measure(peer, callers, seconds) {
  const latencies = [];
  const start = performance.now();
  const loop = async (_, caller) => {
    for (let began; (began = performance.now()) < start + seconds * 1000; ) {
      if ((await peer.call(caller)) === false) return;
      latencies.push(performance.now() - began);
    }
  };
  await Promise.all(Array.from({ length: callers }, loop));
  return { latencies, elapsed: (performance.now() - start) / 1000 };
}

async function main(name, uri, callers, seconds) {
  const warmUp = Math.min(1, seconds / 2);
  const peer = await PEERS[name]({ uri, callers, seconds: warmUp + seconds });
  const warm = await measure(peer, callers, warmUp);
  const { latencies, elapsed } = await measure(peer, callers, seconds);
  if (latencies.length === 0) throw new Error("no operation finished after the warm-up");
  await peer.check(warm.latencies.length + latencies.length);
  const p99 = Float64Array.from(latencies).sort()[Math.ceil(latencies.length * 0.99) - 1];
  const rate = latencies.length / elapsed;
  console.log(`{"per_second": ${rate.toFixed(1)}, "p99_ms": ${p99.toFixed(3)}}`);
}

let ending = false;

// Clients report errors as their servers stop, and those must not change the outcome.
function end(status, error) {
  if (ending) return;
  ending = true;
  if (error) console.error(error);
  cleanUp().then(
    () => process.exit(status),
    (failure) => {
      console.error(failure);
      process.exit(1);
    },
  );
}

const fail = (error) => end(1, error);
process.on("uncaughtException", fail);
for (const signal of ["SIGHUP", "SIGINT", "SIGTERM"]) process.on(signal, fail);

const [name, uri, callers, seconds] = process.argv.slice(2);
main(name, uri, Number(callers), Number(seconds)).then(() => end(0), fail);
