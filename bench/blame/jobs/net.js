// Synchronous servers and trainers on Node's sockets, with the faults that corpus.py describes.
const { once } = require("events");
const fs = require("fs");
const net = require("net");
const { setTimeout: sleep } = require("timers/promises");
const zlib = require("zlib");

const env = process.env;
const isCulprit = env.PSRUN_NAME === env.CULPRIT;
const [fault, pace] = env.FAULT.split("-");
const manner = isCulprit ? pace : env.VICTIMS;
const listener = net.createServer((peer) => add(peer));
const peers = [];
let ending = false;

// Unlike the Python jobs, it prints its error before it cleans up.
async function end(error) {
  if (ending) return;
  ending = true;
  if (error && manner !== "silent") console.error(error);
  listener.close();
  for (const peer of peers) peer.destroy();
  if (manner === "slow") await sleep(100 + 1400 * Math.random());
  process.exit(error ? 1 : 0);
}

const faults = {
  exit() {
    console.error("the loss is not finite");
    process.exit(1);
  },
  error: () => JSON.parse("{rate: 0.25}"),
  eof: () => zlib.gunzipSync(zlib.gzipSync("a shard").subarray(0, 12)),
  refused: () => once(net.connect(5000, "127.0.0.1"), "connect"),
  early: () => end(),
  segv: () => process.kill(process.pid, "SIGSEGV"),
  kill: () => process.kill(process.pid, "SIGKILL"),
};

const add = (peer) => peers.push(peer.setNoDelay().on("error", end));
const address = (endpoint) => endpoint.split(":").reverse();

async function dial(endpoint) {
  const peer = net.connect(...address(endpoint));
  await once(peer, "connect").then(
    () => add(peer),
    () => sleep(20).then(() => dial(endpoint)),
  );
}

async function main() {
  if (env.PSRUN_ROLE === "pserver") {
    listener.listen(...address(env.PSRUN_ENDPOINT));
    while (peers.length < env.TRAINER_NUM) await sleep(10);
  } else {
    for (const endpoint of env.ENDPOINTS.split(",")) await dial(endpoint);
  }
  const inputs = peers.map((peer) => peer[Symbol.asyncIterator]());
  const received = peers.map(() => 0);
  for (let step = 0; ; step++) {
    if (step % 20 === 0) console.log(`step ${step}`);
    await sleep(4 * Math.random());
    if (isCulprit && step >= 3 && fs.existsSync("strike")) {
      fs.writeFileSync("struck", String(Number(process.hrtime.bigint()) / 1e9));
      return faults[fault]();
    }
    for (const peer of peers) peer.write("g");
    for (const [i, input] of inputs.entries()) {
      while (received[i] <= step) received[i] += (await input.next()).value.length;
    }
  }
}

main().catch(end);
