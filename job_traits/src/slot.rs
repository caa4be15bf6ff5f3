//! State that lives as long as a slot, such as an interpreter or a device that is too dear to start for every unit.

use std::any::Any;
use std::sync::Mutex;

use marla_common::{Result, lock};

/// What one slot keeps between its units: at most one value of each type.
///
/// The values outlive units, attempts, stages and the worker's sessions with masters. They are made, used and dropped on
/// the slot's own thread. They are dropped when the slot goes, and after a unit has panicked on it, since the panic may
/// have left them half changed.
#[derive(Default)]
pub struct SlotState {
    values: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl SlotState {
    /// Calls `work` with the slot's value of type `T`, which `create` makes if there is none yet.
    ///
    /// The value is kept even if `work` fails. A unit's result must not depend on what earlier units left in it,
    /// because which units share a slot differs from run to run.
    pub fn with<T: Any + Send, R>(
        &self,
        create: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<R> {
        // The value is taken out while it is in use, so that `work` may ask for a value of another type.
        let kept = lock(&self.values).extract_if(.., |value| value.is::<T>()).next();
        let mut value = match kept.and_then(|value| value.downcast::<T>().ok()) {
            Some(value) => value,
            None => Box::new(create()?),
        };
        let result = work(&mut value);
        lock(&self.values).push(value);
        result
    }
}
