#!/bin/bash
sort -u -o sorted.txt sorted.txt more.txt
