//! Matches arguments against a command's syntax, so that a handler hears of a mistake at once and
//! not after its SQL has committed.

/// What matching a command's arguments against its syntax found out.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Shape {
    /// Which arguments are keys.
    pub keys: Vec<usize>,
    pub options: Vec<&'static str>,
    /// The sum of the arguments that count elements, if there are any.
    pub count: Option<u64>,
    /// A `LIMIT` is negative, and so bounds nothing.
    pub is_unlimited: bool,
    /// Why Redis would refuse an argument that has the right form, whatever the key holds.
    pub objection: Option<String>,
}

/// A pseudo-option for a new stream id written like `5-*`, which Redis 6.2 does not support.
pub(super) const OPEN_SEQUENCE: &str = "-*";

/// Seconds or milliseconds beyond this overflow Redis's clock.
const MAX_TIME: u64 = 1 << 48;
/// The longest number and stream id that Redis reads.
const MAX_FLOAT_LEN: usize = 5 * 1024 - 1;
const MAX_ID_LEN: usize = 127;

pub(super) fn check(syntax: &'static str, args: &[Vec<u8>]) -> Result<Shape, String> {
    let mut matcher = Matcher { args, at: 0, shape: Shape::default() };
    let mut terms = syntax.split(' ').peekable();
    while let Some(term) = terms.next() {
        if term.starts_with('[') {
            let mut choices = vec![term];
            choices.extend(std::iter::from_fn(|| terms.next_if(|next| next.starts_with('['))));
            matcher.options(choices)?;
        } else if let Some(group) = term.strip_suffix("...") {
            matcher.repeat(group)?;
        } else if let Some(form) = term.strip_suffix('?') {
            if matcher.peek().is_some() {
                matcher.one(form)?;
            }
        } else {
            matcher.one(term)?;
        }
    }
    let has = |option| matcher.shape.options.contains(&option);
    match matcher.peek() {
        None if has("NX") && (has("GT") || has("LT")) => Err("NX excludes GT and LT".into()),
        None if has("INCR") && args.len() != matcher.shape.options.len() + 3 => {
            Err("INCR takes one score and one member".into())
        }
        None if syntax.starts_with("key [") && args.len() == 1 => {
            Err("there are too few arguments".into())
        }
        None => Ok(matcher.shape),
        Some(_) => Err(format!("argument {} is not expected", matcher.at + 1)),
    }
}

struct Matcher<'a> {
    args: &'a [Vec<u8>],
    at: usize,
    shape: Shape,
}

impl<'a> Matcher<'a> {
    fn peek(&self) -> Option<&'a [u8]> {
        self.args.get(self.at).map(Vec::as_slice)
    }

    fn repeat(&mut self, group: &str) -> Result<(), String> {
        loop {
            group.split(',').try_for_each(|form| self.one(form))?;
            if self.peek().is_none() {
                return Ok(());
            }
        }
    }

    /// Takes at most one option from each choice, in any order.
    fn options(&mut self, mut choices: Vec<&'static str>) -> Result<(), String> {
        while let Some(arg) = self.peek() {
            let found = choices.iter().enumerate().find_map(|(index, choice)| {
                let mut options = choice.trim_matches(['[', ']']).split('|');
                options.find_map(|option| {
                    let mut words = option.split(':');
                    let name = words.next()?;
                    arg.eq_ignore_ascii_case(name.as_bytes()).then_some((index, name, words))
                })
            });
            let Some((index, name, mut operands)) = found else { break };
            choices.swap_remove(index);
            self.shape.options.push(name);
            self.at += 1;
            operands.try_for_each(|form| self.one(form))?;
        }
        Ok(())
    }

    /// Adds `count` to the command's total, and returns whether it was a valid count.
    fn count(&mut self, count: Option<u64>) -> bool {
        self.shape.count = Some(self.shape.count.unwrap_or(0).saturating_add(count.unwrap_or(0)));
        count.is_some()
    }

    fn one(&mut self, form: &str) -> Result<(), String> {
        if form == "near" {
            self.at += usize::from(matches!(self.peek(), Some(b"~" | b"=")));
            return Ok(());
        }
        let arg = self.peek().ok_or("there are too few arguments")?;
        let (fits, expected) = match form {
            "key" => {
                self.shape.keys.push(self.at);
                (true, "")
            }
            "count" => {
                let count = integer(arg).and_then(|count| u64::try_from(count).ok());
                (self.count(count), "a count of 0 or more")
            }
            "magnitude" | "limit" => {
                self.shape.is_unlimited |= form == "limit" && arg.starts_with(b"-");
                (self.count(integer(arg).map(i64::unsigned_abs)), "an integer")
            }
            "int" | "negatable" => (integer(arg).is_some(), "an integer"),
            "time" => (integer(arg).is_some_and(|t| t.unsigned_abs() < MAX_TIME), "a time"),
            "ttl" => (
                integer(arg).is_some_and(|t| t > 0 && t.unsigned_abs() < MAX_TIME),
                "a time above 0",
            ),
            "float" => (float(arg).is_some_and(f64::is_finite), "a finite number"),
            "score" => (float(arg).is_some(), "a score"),
            "bound" => (float(arg.strip_prefix(b"(").unwrap_or(arg)).is_some(), "a score"),
            "end" => (
                arg.eq_ignore_ascii_case(b"LEFT") || arg.eq_ignore_ascii_case(b"RIGHT"),
                "LEFT or RIGHT",
            ),
            "size" => (integer(arg).is_some_and(|size| size >= 0), "a size of 0 or more"),
            "id" => (is_stream_id(arg), "a stream id"),
            "new-id" => (
                arg == b"*" || is_stream_id(arg.strip_suffix(b"-*").unwrap_or(arg)),
                "* or a stream id",
            ),
            "text" => (true, ""),
            _ => unreachable!("the command table uses an unknown form, {form}"),
        };
        self.at += 1;
        if form == "new-id" && arg.ends_with(OPEN_SEQUENCE.as_bytes()) {
            self.shape.options.push(OPEN_SEQUENCE);
        }
        if let Some(why) = objection(form, arg) {
            self.shape.objection.get_or_insert_with(|| format!("argument {} {why}", self.at));
        }
        if fits { Ok(()) } else { Err(format!("argument {} must be {expected}", self.at)) }
    }
}

fn objection(form: &str, arg: &[u8]) -> Option<&'static str> {
    let is_zero = |digits: &[u8]| !digits.iter().any(|digit| matches!(digit, b'1'..=b'9'));
    let underflows = || {
        let mantissa = arg.split(|byte| matches!(byte, b'e' | b'E')).next().unwrap_or_default();
        float(arg) == Some(0.0) && !is_zero(mantissa)
    };
    Some(match form {
        "negatable" if integer(arg) == Some(i64::MIN) => "is out of range",
        "float" | "score" if arg.len() > MAX_FLOAT_LEN => "has too many digits",
        "float" | "score" if underflows() => "is too close to 0 for a float",
        "id" | "new-id" if arg.len() > MAX_ID_LEN => "is too long for a stream id",
        "new-id" if arg.split(|&byte| byte == b'-').count() > 2 => "must be * or a stream id",
        "new-id" if is_zero(arg) && !arg.ends_with(b"*") => "must be an id above 0-0",
        _ => return None,
    })
}

/// An integer as Redis spells it: no plus sign and no leading zeros.
pub(super) fn integer(arg: &[u8]) -> Option<i64> {
    let value: i64 = str::from_utf8(arg).ok()?.parse().ok()?;
    (value.to_string().as_bytes() == arg).then_some(value)
}

fn is_stream_id(arg: &[u8]) -> bool {
    str::from_utf8(arg).is_ok_and(|id| id.splitn(2, '-').all(|part| part.parse::<u64>().is_ok()))
}

/// A number that Redis takes: not NaN, and infinite only if it is spelled so.
fn float(arg: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(arg).ok()?.parse().ok()?;
    let overflowed = value.is_infinite() && arg.iter().any(u8::is_ascii_digit);
    (!value.is_nan() && !overflowed).then_some(value)
}
