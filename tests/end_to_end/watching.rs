//! The page, the metrics and the diagnosis.
