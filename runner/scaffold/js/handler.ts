import { type Job, redis, sql } from "duly";

/** The SQL and Redis writes happen once if `handle` returns, and not at all if it throws. */
export function handle(job: Job) {
  const name = new TextDecoder().decode(job.payload).trim() || "world";
  const { greeting } = sql.one<{ greeting: string }>("SELECT ? AS greeting", `Hello, ${name}!`);
  redis.rpush("greetings", greeting);
  console.log("greeted", name);
  return greeting;
}
