/**
 * The tenant's SMTP relay. A mail is sent at once and is not undone, so a crash can send it twice;
 * its Message-ID is the same each time.
 */

import * as host from "duly:handler/mail@0.1.0";
import { type Bytes, checkOptions, entries, toBytes } from "./convert.ts";
import { call, DulyError, fatal } from "./errors.ts";

export interface Message {
  to: string | string[];
  subject: string;
  text: string;
  html?: string;
  /** The tenant's own if left out. */
  sender?: string;
  cc?: string | string[];
  bcc?: string | string[];
  headers?: Record<string, string>;
  attachments?: Attachment[];
}

export interface Attachment {
  name: string;
  contentType: string;
  body: string | Bytes;
}

const FIELDS = ["to", "subject", "text", "html", "sender", "cc", "bcc", "headers", "attachments"];

/** A malformed message, or one that the relay refuses for good (5xx), is fatal. */
export function send(message: Message): void {
  checkOptions(message, FIELDS);
  const { to, cc = [], bcc = [], headers = {}, attachments = [] } = message;
  try {
    call(host.send, {
      ...message,
      to: [to].flat(),
      cc: [cc].flat(),
      bcc: [bcc].flat(),
      headers: entries(headers),
      attachments: attachments.map(toAttachment),
    });
  } catch (error) {
    const isForGood = error instanceof DulyError && ["invalid", "other"].includes(error.kind);
    throw isForGood ? fatal(error) : error;
  }
}

function toAttachment(file: Attachment): host.Attachment {
  checkOptions(file, ["name", "contentType", "body"]);
  if (file.body === null) throw new TypeError(`the body of the attachment ${file.name} is null`);
  return { ...file, body: toBytes(file.body) };
}
