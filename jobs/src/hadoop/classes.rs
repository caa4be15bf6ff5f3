//! The names of Java classes.

use marla_common::Error;

pub fn unknown_class(what: &str, class: &str) -> Error {
    Error::invalid(format!("{what} {class} is a Java class that marla cannot stand in for"))
        .hint("marla runs no Java classes; do that step in a program, or leave the option out")
}

/// The class's own name, if it is one of Hadoop's.
pub fn hadoop_class(class: &str) -> &str {
    if class.starts_with("org.apache.hadoop.") { class.rsplit('.').next().unwrap_or(class) } else { class }
}
