//! `fanwise convert`.

use std::path::PathBuf;

use anyhow::Result;

use crate::admin::output::{escape, say};

#[derive(clap::Args)]
pub struct Options {
    /// A CloudFormation, SAM or synthesised CDK template, in YAML or JSON; or a Stream Analytics project's asaproj.json or NAME.asaproj
    file: PathBuf,

    /// A value for one of the template's parameters, in place of its default
    #[arg(long = "parameter", short, value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,

    /// The value of AWS::StackName
    #[arg(long, value_name = "NAME", default_value = "stack")]
    stack_name: String,

    /// The account of the server that will read the file, for the ARNs in policies
    #[arg(
        long,
        env = "FANWISE_ACCOUNT",
        value_name = "ID",
        default_value = "000000000000"
    )]
    account: String,

    /// The region of that server
    #[arg(long, env = "FANWISE_REGION", default_value = "us-east-1")]
    region: String,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn run(options: Options) -> Result<()> {
    anyhow::ensure!(
        fanwise_aws::is_account(&options.account),
        "--account must be twelve digits"
    );
    anyhow::ensure!(
        fanwise_aws::is_region(&options.region),
        "--region must be a name such as us-east-1"
    );
    let deployment = fanwise_convert::Options {
        parameters: options.parameters.into_iter().collect(),
        stack_name: options.stack_name,
        account: options.account,
        region: options.region,
    };
    let conversion = fanwise_convert::convert(&options.file, &deployment)?;
    for note in &conversion.notes {
        eprintln!("{}", escape(note));
    }
    Ok(say(conversion.text.trim_end())?)
}
