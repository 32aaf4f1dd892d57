//! A producer's W3C trace context, which travels in a job's metadata and on to its follow-ups and
//! its HTTP requests.

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// The longest `tracestate` that the standard requires to be passed on.
const MAX_STATE: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceContext(Vec<(String, String)>);

impl TraceContext {
    pub const FIELDS: [&str; 2] = [PARENT, STATE];

    /// Reads the context from headers or metadata. A malformed one counts as none, as the standard
    /// says.
    pub fn read<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Self {
        let Some(parent) = field(PARENT).filter(|parent| is_parent(parent)) else {
            return Self::default();
        };
        let state = field(STATE).filter(|state| state.len() <= MAX_STATE);
        let fields = [(PARENT, parent)].into_iter().chain(state.map(|state| (STATE, state)));
        Self(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn of(metadata: &[(String, String)]) -> Self {
        Self::read(|wanted| metadata.iter().find(|(name, _)| name == wanted).map(|(_, it)| &**it))
    }

    pub fn fields(&self) -> &[(String, String)] {
        &self.0
    }

    /// Adds the context to `metadata`, unless that already has a `traceparent`.
    pub fn pass_to(&self, metadata: &mut Vec<(String, String)>) {
        if !metadata.iter().any(|(name, _)| name == PARENT) {
            metadata.extend_from_slice(&self.0);
        }
    }
}

/// `version-trace-parent-flags`, in lower-case hex, and with neither id all zeros.
fn is_parent(text: &str) -> bool {
    let is_hex = |part: &str, len| {
        part.len() == len && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |part: &str, len| is_hex(part, len) && part.contains(|digit| digit != '0');
    matches!(
        Vec::from_iter(text.splitn(4, '-'))[..],
        [version, trace, parent, flags]
            if is_hex(version, 2) && is_id(trace, 32) && is_id(parent, 16) && is_hex(flags, 2)
    )
}
