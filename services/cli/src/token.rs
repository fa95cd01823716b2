//! `token`: who may call the ledger.

use anyhow::{Context as _, Result};
use clap::Subcommand;
use gpuledger_schema::{Caller, FabricName, Name, NewToken, Query, Role, TenantName, TokenView};
use reqwest::Method;
use strum::VariantArray;

use crate::client::Client;
use crate::exit::Exit;
use crate::output::{self, Table, cells, optional};
use crate::{Context, parse};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create, list and revoke tokens
    #[command(subcommand)]
    #[command(after_help = "Examples:
  gpuledger token create scheduler --role operator --fabric east
  gpuledger token list
  gpuledger token revoke scheduler")]
    Token(Token),
    /// Show the name, role and scope of the token in use
    #[command(after_help = "Examples:\n  gpuledger whoami --token-file acme.token")]
    Whoami,
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Make a token. Its secret alone goes to standard output, this once
    #[command(after_help = "Examples:
  gpuledger token create prometheus --role reader > prometheus.token
  gpuledger token create acme-ci --role tenant --fabric east --tenant acme")]
    Create {
        /// The actor of its events
        name: Name,
        /// What it may do
        #[arg(long, value_parser = parse::one_of(Role::VARIANTS))]
        role: Role,
        /// Confine it to this fabric
        #[arg(long, short)]
        fabric: Option<FabricName>,
        /// The tenant of a token with the role `tenant`
        #[arg(long, short)]
        tenant: Option<TenantName>,
    },
    /// List the tokens, without their secrets
    #[command(after_help = "Examples:\n  gpuledger token list")]
    List,
    /// End a token at once, and the event streams that it has open
    #[command(after_help = "Examples:\n  gpuledger token revoke acme-ci")]
    Revoke {
        /// The token's name
        name: Name,
    },
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client()?;
        match self {
            Self::Token(Token::Create { name, role, fabric, tenant }) => {
                create(&client, NewToken { name, role, fabric, tenant }, context.json).await
            }
            Self::Token(Token::List) => list(&client, context.json).await,
            Self::Token(Token::Revoke { name }) => {
                client.send_once(client.request(Method::DELETE, &["tokens", &name])).await?;
                output::note(format_args!("Revoked {name}."));
                Ok(())
            }
            Self::Whoami => whoami(&client, context.json).await,
        }
        .map(|()| Exit::Done)
    }
}

async fn create(client: &Client, token: NewToken, json: bool) -> Result<()> {
    // Not retried: a second attempt could only learn that the name is taken.
    let created = client.send_once(client.request(Method::POST, &["tokens"]).json(&token)).await?;
    let created: TokenView = created.json().await?;
    if json {
        return output::json(&created);
    }
    output::note(format_args!(
        "Created {} ({}). Keep its secret: it is not shown again.",
        created.name, created.role
    ));
    output::line(created.secret.context("the answer has no secret")?)
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let page = client.list::<TokenView>(&["tokens"], &Query::default()).await?;
    if json {
        return output::json(&page);
    }
    let mut table = Table::new(["NAME", "ROLE", "FABRIC", "TENANT", "CREATED"]);
    for TokenView { name, role, fabric, tenant, created_at, .. } in &page.items {
        table.row(cells![name, role, optional(fabric), optional(tenant), output::time(*created_at)]);
    }
    table.print()
}

async fn whoami(client: &Client, json: bool) -> Result<()> {
    let caller: Caller = client.get(&["whoami"], &Query::default()).await?;
    if json {
        return output::json(&caller);
    }
    let tenant = caller.tenant.map(|tenant| tenant.name);
    let mut table = Table::new(["NAME", "ROLE", "FABRIC", "TENANT"]);
    table.row(cells![caller.name, caller.role, optional(&caller.fabric), optional(&tenant)]);
    table.print()
}
