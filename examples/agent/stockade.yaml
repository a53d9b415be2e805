# For docs/own-agent.md: stockade serve --config examples/agent/stockade.yaml
providers:
  # LM Studio's address. Ollama's port is 11434, and llama.cpp's is 8080.
  local: { api: openai, url: "http://127.0.0.1:1234/v1" }
prices:
  local/*: free
policies:
  own-agent:
    models: { allow: ["local/*"], budget: { usd: 1, tokens: 500000 } }
    storage: { quota: 100MiB }
