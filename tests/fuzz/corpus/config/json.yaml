{"pools": [{"resourceName": "mlx5", "placement": "spread", "threadDomains": 8}]}
