//! Turns other systems' definitions into fanwise's files, for `fanwise convert`.
//!
//! Each kind of input is a module that gives a [`Conversion`], and [`convert`] chooses among them.

mod cloudformation;
mod stream_analytics;
mod toml_text;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Several times what CloudFormation takes.
const FILE_BYTES_MAX: u64 = 8 << 20;

/// What a definition needs to know about its deployment.
pub struct Options {
    /// Values for parameters, in place of their defaults.
    pub parameters: BTreeMap<String, String>,
    /// The value of `AWS::StackName`.
    pub stack_name: String,
    /// The account and region of the server that will read the result.
    pub account: String,
    pub region: String,
}

/// A converted definition.
pub struct Conversion {
    /// The file for fanwise, in TOML.
    pub text: String,
    /// A line for each thing that was left out or needs the user's attention.
    pub notes: Vec<String>,
}

/// Converts the CloudFormation, SAM or synthesised CDK template at `path`, or the Stream Analytics project.
pub fn convert(path: &Path, options: &Options) -> Result<Conversion> {
    let text = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let conversion = match stream_analytics::is_project(path, &text) {
        true => stream_analytics::convert(path, &text),
        false => cloudformation::convert(&text, options),
    };
    conversion.with_context(|| format!("cannot convert {}", path.display()))
}

/// Reads UTF-8, or UTF-16 with a byte order mark, which PowerShell writes for `cdk synth > FILE`.
fn read(path: &Path) -> Result<String> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoded = decoder
        .utf8_passthru(true)
        .strip_bom(true)
        .build(File::open(path)?);
    let mut text = String::new();
    decoded.take(FILE_BYTES_MAX + 1).read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= FILE_BYTES_MAX,
        "it is larger than 8 MiB"
    );
    Ok(text)
}
