---
name: demo
nodes: 3
workdir: .
autostop: 30m
run: python count_words.py
