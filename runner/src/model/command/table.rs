//! The Redis commands that a handler may use.
//!
//! A syntax is a list of terms. A `key` is prefixed and checked for ownership, and the other words
//! name a form that `syntax.rs` checks. `a,b...` repeats to the end; `a?` may be left out;
//! `[X|Y:int]` is a choice of options, in any order with its neighbours.

use super::{
    Access::{self, Edit, Read, Write},
    Reach::{self, Fixed, Indexes, Scores, Whole},
    Spec,
    Type::{self, Any, Hash, List, Set, Stream, Text, ZSet},
};

const fn spec(
    name: &'static str,
    access: Access,
    on: Type,
    reach: Reach,
    syntax: &'static str,
) -> Spec {
    Spec { name, access, on, reach, syntax }
}

#[rustfmt::skip]
pub(super) static COMMANDS: &[Spec] = &[
    spec("EXISTS",           Read,  Any,    Fixed,   "key..."),
    spec("TYPE",             Read,  Any,    Fixed,   "key"),
    spec("TTL",              Read,  Any,    Fixed,   "key"),
    spec("PTTL",             Read,  Any,    Fixed,   "key"),
    spec("DEL",              Write, Any,    Fixed,   "key..."),
    spec("UNLINK",           Write, Any,    Fixed,   "key..."),
    spec("EXPIRE",           Write, Any,    Fixed,   "key time [NX|XX] [GT|LT]"),
    spec("PEXPIRE",          Write, Any,    Fixed,   "key time [NX|XX] [GT|LT]"),
    spec("EXPIREAT",         Write, Any,    Fixed,   "key time [NX|XX] [GT|LT]"),
    spec("PEXPIREAT",        Write, Any,    Fixed,   "key time [NX|XX] [GT|LT]"),
    spec("PERSIST",          Write, Any,    Fixed,   "key"),

    spec("GET",              Read,  Text,   Fixed,   "key"),
    spec("MGET",             Read,  Text,   Fixed,   "key..."),
    spec("STRLEN",           Read,  Text,   Fixed,   "key"),
    spec("GETRANGE",         Read,  Text,   Fixed,   "key int int"),
    spec("SET",              Write, Any,    Fixed,   "key text [NX|XX] [GET] [KEEPTTL|EX:ttl|PX:ttl|EXAT:ttl|PXAT:ttl]"),
    spec("SETNX",            Write, Any,    Fixed,   "key text"),
    spec("SETEX",            Write, Any,    Fixed,   "key ttl text"),
    spec("PSETEX",           Write, Any,    Fixed,   "key ttl text"),
    spec("MSET",             Write, Any,    Fixed,   "key,text..."),
    spec("GETDEL",           Write, Text,   Fixed,   "key"),
    spec("APPEND",           Edit,  Text,   Fixed,   "key text"),
    spec("INCR",             Edit,  Text,   Fixed,   "key"),
    spec("DECR",             Edit,  Text,   Fixed,   "key"),
    spec("INCRBY",           Edit,  Text,   Fixed,   "key int"),
    spec("DECRBY",           Edit,  Text,   Fixed,   "key negatable"),
    spec("INCRBYFLOAT",      Edit,  Text,   Fixed,   "key float"),

    spec("HGET",             Read,  Hash,   Fixed,   "key text"),
    spec("HMGET",            Read,  Hash,   Fixed,   "key text..."),
    spec("HEXISTS",          Read,  Hash,   Fixed,   "key text"),
    spec("HLEN",             Read,  Hash,   Fixed,   "key"),
    spec("HGETALL",          Read,  Hash,   Whole,   "key"),
    spec("HKEYS",            Read,  Hash,   Whole,   "key"),
    spec("HVALS",            Read,  Hash,   Whole,   "key"),
    spec("HSET",             Write, Hash,   Fixed,   "key text,text..."),
    spec("HMSET",            Write, Hash,   Fixed,   "key text,text..."),
    spec("HSETNX",           Write, Hash,   Fixed,   "key text text"),
    spec("HDEL",             Write, Hash,   Fixed,   "key text..."),
    spec("HINCRBY",          Edit,  Hash,   Fixed,   "key text int"),
    spec("HINCRBYFLOAT",     Edit,  Hash,   Fixed,   "key text float"),

    spec("LLEN",             Read,  List,   Fixed,   "key"),
    spec("LINDEX",           Read,  List,   Fixed,   "key int"),
    spec("LRANGE",           Read,  List,   Indexes, "key int int"),
    spec("LPOS",             Read,  List,   Whole,   "key text [RANK:negatable] [COUNT:size] [MAXLEN:size]"),
    spec("LPUSH",            Write, List,   Fixed,   "key text..."),
    spec("RPUSH",            Write, List,   Fixed,   "key text..."),
    spec("LPOP",             Write, List,   Fixed,   "key count?"),
    spec("RPOP",             Write, List,   Fixed,   "key count?"),
    spec("LMOVE",            Write, List,   Fixed,   "key key end end"),
    spec("LTRIM",            Write, List,   Fixed,   "key int int"),
    spec("LREM",             Write, List,   Whole,   "key negatable text"),
    spec("LSET",             Edit,  List,   Fixed,   "key int text"),

    spec("SCARD",            Read,  Set,    Fixed,   "key"),
    spec("SISMEMBER",        Read,  Set,    Fixed,   "key text"),
    spec("SMISMEMBER",       Read,  Set,    Fixed,   "key text..."),
    spec("SRANDMEMBER",      Read,  Set,    Fixed,   "key magnitude?"),
    spec("SMEMBERS",         Read,  Set,    Whole,   "key"),
    spec("SADD",             Write, Set,    Fixed,   "key text..."),
    spec("SREM",             Write, Set,    Fixed,   "key text..."),
    spec("SPOP",             Write, Set,    Fixed,   "key count?"),
    spec("SMOVE",            Write, Set,    Fixed,   "key key text"),

    spec("ZCARD",            Read,  ZSet,   Fixed,   "key"),
    spec("ZSCORE",           Read,  ZSet,   Fixed,   "key text"),
    spec("ZMSCORE",          Read,  ZSet,   Fixed,   "key text..."),
    spec("ZRANK",            Read,  ZSet,   Fixed,   "key text"),
    spec("ZREVRANK",         Read,  ZSet,   Fixed,   "key text"),
    spec("ZCOUNT",           Read,  ZSet,   Fixed,   "key bound bound"),
    spec("ZRANGE",           Read,  ZSet,   Indexes, "key text text [BYSCORE|BYLEX] [REV] [LIMIT:limit:limit] [WITHSCORES]"),
    spec("ZREVRANGE",        Read,  ZSet,   Indexes, "key int int [WITHSCORES]"),
    spec("ZRANGEBYSCORE",    Read,  ZSet,   Scores,  "key bound bound [WITHSCORES] [LIMIT:limit:limit]"),
    spec("ZREVRANGEBYSCORE", Read,  ZSet,   Scores,  "key bound bound [WITHSCORES] [LIMIT:limit:limit]"),
    spec("ZADD",             Write, ZSet,   Fixed,   "key [NX|XX] [GT|LT] [CH] [INCR] score,text..."),
    spec("ZREM",             Write, ZSet,   Fixed,   "key text..."),
    spec("ZPOPMIN",          Write, ZSet,   Fixed,   "key count?"),
    spec("ZPOPMAX",          Write, ZSet,   Fixed,   "key count?"),
    spec("ZREMRANGEBYRANK",  Write, ZSet,   Indexes, "key int int"),
    spec("ZREMRANGEBYSCORE", Write, ZSet,   Scores,  "key bound bound"),
    spec("ZINCRBY",          Edit,  ZSet,   Fixed,   "key float text"),

    spec("XLEN",             Read,  Stream, Fixed,   "key"),
    spec("XRANGE",           Read,  Stream, Whole,   "key text text [COUNT:count]"),
    spec("XREVRANGE",        Read,  Stream, Whole,   "key text text [COUNT:count]"),
    spec("XADD",             Edit,  Stream, Fixed,   "key [NOMKSTREAM] [MAXLEN:near:size|MINID:near:id] new-id text,text..."),
    spec("XDEL",             Write, Stream, Fixed,   "key id..."),
    spec("XTRIM",            Edit,  Stream, Fixed,   "key [MAXLEN:near:size|MINID:near:id]"),
    spec("XACK",             Edit,  Stream, Fixed,   "key text id..."),
];
