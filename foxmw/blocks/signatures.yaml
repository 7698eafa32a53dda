patterns:
  cloudflare:
    - {headers: {cf-mitigated: challenge}}
    - {markup: [_cf_chl_opt], max_text: 2000}
