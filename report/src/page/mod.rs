//! Builds the page as one HTML file. The live page asks the master for the report, and a saved page has it inside.

use marla_common::secret;

use crate::Report;

const FRAME: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// Each script comes after those that it imports. They are joined into one module, so no two may declare the same
/// name.
const SCRIPTS: [&str; 10] = [
    include_str!("text.js"),
    include_str!("nodes.js"),
    include_str!("plot.js"),
    include_str!("charts.js"),
    include_str!("details.js"),
    include_str!("timeline.js"),
    include_str!("sections.js"),
    include_str!("lists.js"),
    include_str!("follow.js"),
    include_str!("main.js"),
];

/// How every page begins.
pub const SIGNATURE: &str = "<!doctype html>\n<!-- A report by marla -->\n";

pub fn live() -> String {
    assemble("'self'", "null")
}

pub fn saved(report: &Report) -> String {
    // A `<` could end the script element. In JSON it occurs only inside strings, where it can be escaped.
    assemble("'none'", &serde_json::to_string(report).unwrap_or_default().replace('<', r"\u003c"))
}

/// The page's security policy runs only scripts that carry a random nonce, and makes it an error to parse any text as
/// HTML. So a node's name or an error message cannot inject code.
fn assemble(may_connect_to: &str, report: &str) -> String {
    let nonce = secret();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src {may_connect_to}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    );
    let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let head = format!(
        "<meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n<style nonce=\"{nonce}\">\n{STYLE}</style>\n</head>"
    );
    let end = format!(
        "<script type=\"module\" nonce=\"{nonce}\">\n{script}</script>\n\
         <script type=\"application/json\" id=\"report\">{report}</script>\n</body>"
    );
    let frame = FRAME.trim_start_matches("<!doctype html>\n").replacen("</head>", &head, 1);
    SIGNATURE.to_owned() + &frame.replacen("</body>", &end, 1)
}
