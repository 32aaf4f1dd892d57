use std::rc::Rc;

use super::{FromValue, ToValue, Value};
use crate::{Result, retry};

/// A row whose cells are read by their columns' names.
#[derive(Debug)]
pub struct Row {
    pub(super) columns: Rc<[String]>,
    pub(super) values: Vec<Value>,
}

impl Row {
    pub fn get<T: FromValue>(&self, column: &str) -> Result<T> {
        let mut named = (0..self.columns.len()).filter(|&index| self.columns[index] == column);
        let first =
            named.next().ok_or_else(|| retry(format!("the row has no column {column:?}")))?;
        // A join may return its key twice, so a repeated name is an error only if the values
        // differ.
        let cell = |index: usize| format!("{:?}", self.values[index]);
        if named.any(|other| cell(other) != cell(first)) {
            return Err(retry(format!("two columns are named {column:?}: rename one with AS")));
        }
        self.at(first)
    }

    fn at<T: FromValue>(&self, index: usize) -> Result<T> {
        let value = self.values.get(index).ok_or_else(|| retry("the row has too few columns"))?;
        T::from_value(value).ok_or_else(|| {
            let (column, wanted) = (&self.columns[index], std::any::type_name::<T>());
            retry(format!(
                "the column {column:?} holds {:.80}, not a {wanted}",
                format!("{value:?}")
            ))
        })
    }
}

pub trait FromRow: Sized {
    fn from_row(row: Row) -> Result<Self>;
}

impl FromRow for Row {
    fn from_row(row: Row) -> Result<Self> {
        Ok(row)
    }
}

/// A statement's parameters: a tuple or a vector of values, or `()` for none.
pub trait Params {
    fn to_values(&self) -> Vec<Value>;
}

impl Params for () {
    fn to_values(&self) -> Vec<Value> {
        Vec::new()
    }
}

impl<T: ToValue> Params for Vec<T> {
    fn to_values(&self) -> Vec<Value> {
        self.iter().map(T::to_value).collect()
    }
}

macro_rules! tuple {
    ($($type:ident $index:tt),+) => {
        impl<$($type: ToValue),+> Params for ($($type,)+) {
            fn to_values(&self) -> Vec<Value> {
                vec![$(self.$index.to_value()),+]
            }
        }

        impl<$($type: FromValue),+> FromRow for ($($type,)+) {
            fn from_row(row: Row) -> Result<Self> {
                Ok(($(row.at($index)?,)+))
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
