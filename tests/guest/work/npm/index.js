#!/usr/bin/env node
// Uses a worker thread, a forked child, a Unix socket and a watch on a directory.
"use strict";
const { fork } = require("child_process");
const { once } = require("events");
const fs = require("fs");
const net = require("net");
const { Worker, isMainThread, parentPort } = require("worker_threads");

function sum(count) {
  let total = 0;
  for (let number = 1; number <= count; number++) total += number;
  return total;
}

async function main() {
  console.log("worker", ...(await once(new Worker(__filename), "message")));
  console.log("child", (await once(fork(__filename), "message"))[0]);

  const server = net.createServer((peer) => peer.end("served")).listen("socket");
  await once(server, "listening");
  console.log(String(await once(net.connect("socket"), "data")));
  server.close();

  fs.mkdirSync("watched");
  const watcher = fs.watch("watched");
  const change = once(watcher, "change");
  await fs.promises.writeFile("watched/new", "text");
  console.log(...(await change));
  watcher.close();
}

if (!isMainThread) parentPort.postMessage(sum(1e7));
else if (process.send) process.send(sum(100), () => process.disconnect());
else main();
