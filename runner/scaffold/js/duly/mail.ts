/**
 * Mail through the tenant's SMTP relay. A mail is sent at once and is not undone, so a retry after
 * a crash can send it twice; both copies have the same Message-ID.
 */

import * as host from "duly:handler/mail@0.1.0";
import { type Bytes, checkOptions, entries, toBytes } from "./convert.ts";
import { call, DulyError, fatal } from "./errors.ts";

export interface Message {
  to: string | string[];
  subject: string;
  text: string;
  html?: string;
  /** Defaults to the sender in the tenant's `smtp` setting. */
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

/** Sends the mail now. A malformed message, or a permanent refusal (5xx), throws a fatal error. */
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
