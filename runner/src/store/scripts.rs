//! The Lua scripts. Each file's contract stands at its top.

use crate::redis::Script;

macro_rules! script {
    ($($file:literal),+) => {
        Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+))
    };
}

pub static ENQUEUE: Script = script!("prelude", "enqueue");
pub static CLAIM: Script = script!("prelude", "claim");
pub static RENEW: Script = script!("prelude", "renew");
pub static COMPLETE: Script = script!("prelude", "complete");
pub static FAIL: Script = script!("prelude", "fail");
pub static CANCEL: Script = script!("prelude", "cancel");
pub static RETRY: Script = script!("prelude", "retry");
pub static PURGE: Script = script!("prelude", "purge");
pub static FIND: Script = script!("prelude", "find");
pub static COUNT: Script = script!("prelude", "count");
pub static DOUBT: Script = script!("prelude", "doubt");
pub static SURVEY: Script = script!("prelude", "due", "survey");
pub static CHART: Script = script!("prelude", "due", "chart");
pub static TICK: Script = script!("prelude", "tick");
pub static EXPIRE: Script = script!("prelude", "expire");
pub static PUBLISH: Script = script!("prelude", "publish");
pub static READ: Script = script!("prelude", "commands", "read");
pub static WRITE_NOW: Script = script!("prelude", "commands", "permission", "write_now");
pub static VET: Script = script!("prelude", "commands", "permission", "vet");
pub static RELEASE_COMPONENT: Script = script!("release_component");
