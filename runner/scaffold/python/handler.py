from duly import Job, redis, sql


def handle(job: Job) -> str:
    """The SQL and Redis writes happen once if `handle` returns, and not at all if it raises."""
    name = job.payload.decode(errors="replace").strip() or "world"
    greeting: str = sql.one("SELECT ? AS greeting", f"Hello, {name}!")["greeting"]
    redis.rpush("greetings", greeting)
    print("greeted", name)
    return greeting
