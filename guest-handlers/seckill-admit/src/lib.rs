//! Decides, while the buyer waits, whether they have won a unit of the flash sale.

use duly::{
    prelude::*,
    redis::{Comparison, Verdict},
};

#[handler]
fn seckill_admit(job: Job) -> Result<&'static str> {
    let user: i64 = job.parse()?;
    let verdict = redis::step("admit")
        .check("SISMEMBER", ("kill_user_que", user), Comparison::Equal, 0)
        .check("GET", ("kill_num",), Comparison::Greater, 0)
        .write("DECR", ("kill_num",))
        .write("SADD", ("kill_user_que", user))
        .write("RPUSH", ("kill_user", user))
        .run()?;
    Ok(match verdict {
        Verdict::Applied(_) => "won",
        Verdict::Refused(0) => "already-won",
        Verdict::Refused(_) => "sold-out",
    })
}
