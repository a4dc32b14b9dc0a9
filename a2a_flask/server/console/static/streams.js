// The requests that stream: a send that runs once however often it is tried, and a task's log.

import { same } from "./json.js";
import { newId, noAnswer, stream } from "./rpc.js";

const pause = (tries) => new Promise((wake) => setTimeout(wake, Math.min(100 * 2 ** tries, 3000)));

export class Outbox {
  /** The last send, for as long as it is unknown whether the agent took it. */
  #unconfirmed = null;

  /** Returns the message as it was sent, the first entry of its answer, and the stream of the rest. */
  async send({ parts, metadata, configuration }, address, signal) {
    // A repeat goes where the first try went, though the question that it answered has since closed.
    const written = [parts, metadata];
    if (!same(this.#unconfirmed?.written, written)) {
      const message = { messageId: newId(), role: "ROLE_USER", parts, metadata, ...address };
      this.#unconfirmed = { written, request: { message, configuration } };
    }
    const { request } = this.#unconfirmed;
    const headers = { "Idempotency-Key": request.message.messageId };
    const entries = stream("SendStreamingMessage", request, { headers, signal });
    try {
      const first = (await entries.next()).value;
      if (!first) throw noAnswer();
      this.#unconfirmed = null;
      return { message: request.message, first, entries };
    } catch (error) {
      // The server looks for an earlier try before it finds fault with a message.
      if (error.status === 200 && error.reason && !error.passing) this.#unconfirmed = null;
      throw error.passing ? Object.assign(error, { maybeDelivered: true }) : error;
    }
  }
}

/**
 * Yields the entries that an exchange's log lacks, for as long as it is read: those of `entries`,
 * if a send has opened a stream, and then the task's from where that stopped.
 */
export async function* laterEntries(exchange, entries, signal, onCut) {
  for (let tries = 0; ; tries++) {
    const headers = { "Last-Event-ID": String(exchange.lastEventId) };
    entries ??= stream("SubscribeToTask", { id: exchange.taskId }, { headers, signal });
    try {
      for await (const entry of entries) {
        yield entry;
        tries = 0;
      }
      if (!exchange.open) return;
    } catch (error) {
      if (!error.passing) throw error;
    }
    if (!tries) onCut();
    entries = null;
    await pause(tries);
  }
}
