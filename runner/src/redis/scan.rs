use redis::RedisResult;

use super::Redis;

/// A walk over the keys that match a pattern, in steps that each hold Redis briefly.
pub struct Scan<'a> {
    redis: &'a Redis,
    pattern: String,
    cursor: Option<u64>,
}

impl Redis {
    pub fn scan(&self, pattern: String) -> Scan<'_> {
        Scan { redis: self, pattern, cursor: Some(0) }
    }
}

impl Scan<'_> {
    /// Some more keys, perhaps none. `None` at the end.
    pub async fn next(&mut self) -> RedisResult<Option<Vec<Vec<u8>>>> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut scan = redis::cmd("SCAN");
        scan.arg((cursor, "MATCH", &self.pattern, "COUNT", 1000));
        let (next, keys) = self.redis.bulk.query(&scan).await?;
        self.cursor = Some(next).filter(|&next| next != 0);
        Ok(Some(keys))
    }
}

/// A pattern that matches only this text.
pub fn glob_escape(text: &str) -> String {
    text.chars().flat_map(|c| r"*?[]\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
