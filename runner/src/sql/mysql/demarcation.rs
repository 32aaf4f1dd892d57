//! The statements that begin and end a job's transaction, chosen so that a handler cannot commit early.
//!
//! Inside XA the server refuses everything that would commit implicitly, and a statement after a
//! deadlock cannot autocommit. The id is random, so no handler can name it.
//!
//! Galera refuses XA. There autocommit is off, and the commit first releases a savepoint that was
//! set at the start: if the server has rolled back in between, it is gone, and nothing commits.

#[derive(Clone, Copy)]
pub(super) enum Demarcation {
    Xa(u128),
    Galera(u128),
}

impl Demarcation {
    /// The same kind with a new random id, for the next transaction.
    pub fn renewed(self) -> Self {
        match self {
            Self::Xa(_) => Self::Xa(rand::random()),
            Self::Galera(_) => Self::Galera(rand::random()),
        }
    }

    pub fn begin(self) -> String {
        match self {
            Self::Xa(id) => format!("XA START '{id:x}';"),
            Self::Galera(id) => format!("SET autocommit = 0; BEGIN; SAVEPOINT duly_{id:x};"),
        }
    }

    pub fn commit(self) -> String {
        match self {
            Self::Xa(id) => format!("XA END '{id:x}'; XA COMMIT '{id:x}' ONE PHASE;"),
            Self::Galera(id) => {
                format!("RELEASE SAVEPOINT duly_{id:x}; COMMIT AND NO CHAIN; SET autocommit = 1;")
            }
        }
    }

    /// Two statements, to be sent separately: after a deadlock the first fails, and the second must
    /// still run.
    pub fn rollback(self) -> [String; 2] {
        match self {
            Self::Xa(id) => [format!("XA END '{id:x}';"), format!("XA ROLLBACK '{id:x}';")],
            Self::Galera(_) => {
                ["ROLLBACK;", "ROLLBACK AND NO CHAIN; SET autocommit = 1;"].map(String::from)
            }
        }
    }
}
