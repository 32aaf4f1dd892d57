use super::{Args, Comparison, Scalar, Verdict, command};
use crate::{
    Result,
    wit::redis::{Check, Command, write_now},
};

/// Checks and writes that run during the attempt, atomically, and at most once for each job and
/// step name. If the attempt then fails, the writes stay, and a later attempt gets the same verdict
/// back.
#[must_use = "nothing happens until `run`"]
pub struct Step {
    name: String,
    checks: Vec<Result<Check>>,
    writes: Vec<Result<Command>>,
}

pub fn step(name: &str) -> Step {
    Step { name: name.into(), checks: Vec::new(), writes: Vec::new() }
}

impl Step {
    /// Adds a condition for the writes: the reply to the read command `name` must satisfy
    /// `comparison` against `operand`.
    pub fn check(
        mut self,
        name: &str,
        args: impl Args,
        comparison: Comparison,
        operand: impl Into<Scalar>,
    ) -> Self {
        let operand = operand.into();
        self.checks.push(command(name, args).map(|read| Check { read, comparison, operand }));
        self
    }

    pub fn write(mut self, name: &str, args: impl Args) -> Self {
        self.writes.push(command(name, args));
        self
    }

    pub fn run(self) -> Result<Verdict> {
        let checks: Vec<_> = self.checks.into_iter().collect::<Result<_>>()?;
        let writes: Vec<_> = self.writes.into_iter().collect::<Result<_>>()?;
        Ok(write_now(&self.name, &checks, &writes)?)
    }
}

impl From<i64> for Scalar {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<&str> for Scalar {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}
