//! For benchmarks: a handler built without the SDK and its tuning. It has the default stack of 1 MiB,
//! and its first allocation grows the memory.

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

struct Handler;

impl Guest for Handler {
    fn handle(job: Job) -> Result<Vec<u8>, Failure> {
        std::hint::black_box(serde_json::from_slice::<serde_json::Value>(&job.payload).ok());
        Ok(Vec::new())
    }
}

export!(Handler);
